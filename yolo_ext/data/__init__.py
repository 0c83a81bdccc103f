"""Data sets: readers, one record type, screening, splitting, tiling and one writer. Nothing here imports torch."""
