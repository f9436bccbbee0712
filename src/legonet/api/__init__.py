"""One function for each command. They return values and log; only the CLI prints."""
