"""Runs the detector, in this process or on a Ray cluster."""
