"""Load, mine, publish, prune."""
