"""Pixels, rasters, atomic outputs and HTML templates."""
