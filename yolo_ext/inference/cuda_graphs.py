"""Replays a network's CUDA kernels as one graph. On a window or two, launching them takes longer than running them."""

import threading
from collections.abc import Callable, Iterable

import torch
from torch import Tensor, nn

_KNOWN = ("torch.nn.", "ultralytics.nn.modules.", "yolo_ext.nn.")
_MOST_GRAPHS = 32
_MOST_PIXELS = 3_000_000  # in a batch; a larger one keeps a card busy, and its graph would hold much memory


def can_replay(layers: Iterable[nn.Module]) -> bool:
    """A user's layer may work on the host, which a graph leaves out. So may a hook, which a tracker adds late."""
    return all(
        type(layer).__module__.startswith(_KNOWN) and not (layer._forward_hooks or layer._forward_pre_hooks)
        for layer in layers
    )


def is_alone() -> bool:
    """Whether no other thread may be running a model. If one waits for the device while we record, both fail."""
    return [thread for thread in threading.enumerate() if not thread.daemon] == [threading.current_thread()]


class Replayer:
    """Calls `network`, which runs `layers`. An input shape that comes again is recorded, and replayed from then on."""

    def __init__(self, network: Callable[[Tensor], Tensor], layers: nn.Module, device: torch.device) -> None:
        self.network, self.layers, self.stream = network, list(layers.modules()), torch.cuda.Stream(device)
        self.seen: set[torch.Size] = set()
        self.graphs: dict[torch.Size, tuple[torch.cuda.CUDAGraph, Tensor, Tensor]] = {}
        self.pool = torch.cuda.graph_pool_handle()  # shared, since each output is copied out before the next replay

    def __call__(self, batch: Tensor) -> Tensor:
        if batch[:, 0].numel() > _MOST_PIXELS or not can_replay(self.layers):
            return self.network(batch)
        if batch.shape not in self.graphs:
            if batch.shape not in self.seen or len(self.graphs) >= _MOST_GRAPHS or not is_alone():
                self.seen.add(batch.shape)
                return self.network(batch)
            self._record(batch)
        graph, given, output = self.graphs[batch.shape]
        given.copy_(batch)
        graph.replay()
        return output.clone()

    def _record(self, batch: Tensor) -> None:
        with torch.inference_mode(False), torch.no_grad(), torch.cuda.device(batch.device):
            graph, given = torch.cuda.CUDAGraph(), batch.clone()
            with torch.cuda.graph(graph, self.pool, self.stream, capture_error_mode="thread_local"):
                self.graphs[batch.shape] = graph, given, self.network(given)
