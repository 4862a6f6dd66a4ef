"""What runs in a contender's process. Each function returns, or yields, the metrics of a run."""
