"""Semantic segmentation of one foreground."""
