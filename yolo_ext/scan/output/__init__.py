"""Writes the tables and the report from the store."""
