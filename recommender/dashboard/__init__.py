"""Reports and overrides for the admin."""
