"""Detection of boxes, on tiles or on the full image."""
