"""An Ultralytics plugin for small things in big pictures.

Every Python start imports this file through the start-up hook, so it imports nothing until it is asked to.
"""

__version__ = "0.1.0"
__all__ = ["activate", "register"]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from yolo_ext.plugin.hook import activate
    from yolo_ext.plugin.registration import register
else:

    def __getattr__(name: str) -> object:
        homes = {"activate": "yolo_ext.plugin.hook", "register": "yolo_ext.plugin.registration"}
        if name not in homes:
            raise AttributeError(f"module 'yolo_ext' has no attribute {name!r}")
        return getattr(__import__(homes[name], fromlist=[name]), name)
