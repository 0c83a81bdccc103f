"""What the adapters of several tasks share."""
