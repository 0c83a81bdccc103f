"""The tables, charts and files of a benchmark or a study."""
