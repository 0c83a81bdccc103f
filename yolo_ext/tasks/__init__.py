"""One directory for each row of `registry.TASKS`: the adapters to Ultralytics, and the labels and metrics."""
