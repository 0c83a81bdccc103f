"""`yolo-ext scan`: runs a detector over a source directory, and writes tables and a report.

An image goes from `source` through `workers` into `storage`, and from there to `output`. Only `workers` needs torch.
"""
