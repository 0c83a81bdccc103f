"""Finds the label files of a source directory and assigns them to its images."""
