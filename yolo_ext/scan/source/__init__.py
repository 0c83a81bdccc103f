"""Lists the source directory, and reads the capture time and position of each image."""
