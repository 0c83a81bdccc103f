"""The geometry and the policy of tiling. It imports only NumPy, the standard library and `yolo_ext.errors`."""
