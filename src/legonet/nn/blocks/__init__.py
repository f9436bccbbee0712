"""The blocks that networks are put together from, each in 2D and 3D."""
