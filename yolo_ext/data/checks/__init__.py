"""Finds unreadable, poor, duplicate and overlapping images."""
