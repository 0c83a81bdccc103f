"""`yolo_ext.register`."""

from yolo_ext import layers
from yolo_ext.plugin.hook import activate
from yolo_ext.serialization import portable


def register[Class: type](layer: Class, name: str | None = None, *, scale_width: bool | None = None) -> Class:
    """Let model YAMLs name a layer of your own. It also works as a class decorator.

    The constructor is called as `layer(c1, *row_arguments)`, where `c1` is the input's width, or a list of widths
    when the row reads several. A parameter `n` after the widths receives the row's repeats. The output's width is
    measured.

    Args:
        layer: A `torch.nn.Module` subclass.
        name: Its name in YAMLs. By default, the class's name. It may be that of a layer of this package, which the
            packaged YAMLs go on meaning.
        scale_width: Whether the row's first argument is an output width, to be scaled like an upstream `Conv`'s. By
            default it is when the constructor's second parameter has a name such as `c2` or `out_channels`.
    """
    from torch import nn
    from ultralytics.nn import tasks

    if not (isinstance(layer, type) and issubclass(layer, nn.Module)):
        raise TypeError(f"register takes a torch.nn.Module subclass, not {layer!r}")
    name = name or layer.__name__
    if name not in layers.BUILT_IN and str(getattr(getattr(tasks, name, None), "__module__", "")).startswith(
        "ultralytics."
    ):
        raise ValueError(f"The layer name {name} is taken. Choose another: register({layer.__name__}, 'My{name}')")
    activate()
    layers.registered[name] = layers.Layer.of(layer, scale_width)
    if layer.__module__.partition(".")[0] not in ("torch", "ultralytics"):  # those load everywhere as they are
        portable(layer)
    return layer
