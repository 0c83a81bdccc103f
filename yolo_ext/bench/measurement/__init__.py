"""Measures the accuracy, latency, cost and memory of the models of a benchmark."""
