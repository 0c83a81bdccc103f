"""The state of a scan on disk: its SQLite store and its crash journal."""
