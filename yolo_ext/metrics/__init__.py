"""Detection scores, and the readers of the result files that they are computed from."""
