"""`python -m yolo_ext.cli`, for when the `yolo-ext` script is not on the path."""

import sys

from yolo_ext.cli.main import main

sys.exit(main())
