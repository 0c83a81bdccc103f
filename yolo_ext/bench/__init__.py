"""Compares models under one configuration: `benchmark` for trained ones, `ablate` for an ablation study."""
