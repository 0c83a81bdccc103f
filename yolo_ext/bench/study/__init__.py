"""An ablation study: its definition, its training runs and its results."""
