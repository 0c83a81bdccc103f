"""The trainer, its data sets and loss, and weight transfer."""
