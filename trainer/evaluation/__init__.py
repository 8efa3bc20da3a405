"""Running trained networks: scores and predictions."""
