"""Networks, their blocks and their objectives."""
