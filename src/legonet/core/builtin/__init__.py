"""The methods, blocks and objectives that come with legonet. Each module lists some, and imports no torch."""
