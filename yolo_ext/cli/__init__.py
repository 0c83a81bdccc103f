"""The `yolo-ext` command."""
