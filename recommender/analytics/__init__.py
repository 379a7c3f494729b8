"""Daily totals of impressions and clicks, and the comparison of an experiment's groups."""
