"""The selective scan in the forms that exporters can record, both valid for any sequence length.

Time comes first: `u`, `step` and the result are (L, B, G, D), `b` and `c` (L, B, G, N), and `a` (G, N, D).
"""

import torch
from torch import Tensor

CHUNK_LENGTH = 16
DOUBLING_ROUNDS = 16  # covers 2**20 tokens, which is an input of 4,096 x 4,096 px at stride 4


@torch.jit.script_if_tracing
def scan_sequentially(u: Tensor, step: Tensor, a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    """For tracing (TorchScript, ONNX), which stores a scripted loop as one node."""
    drive, step, b, c = (step * u).unsqueeze(3), step.unsqueeze(3), b.unsqueeze(4), c.unsqueeze(3)
    state, outputs = torch.zeros_like(step[0] * a), []
    for t in range(u.size(0)):
        state = torch.exp(step[t] * a) * state + b[t] * drive[t]
        outputs.append(c[t] @ state)
    return torch.stack(outputs).squeeze(3)


def scan_chunks(u: Tensor, step: Tensor, a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    """For `torch.export` (OpenVINO, pt2): a graph of fixed size, with no loop node.

    OpenVINO converts only `while_loop`, which would copy the whole output at every token. Here all chunks are scanned
    in parallel from a zero state, their final states are combined by doubling, and their initial states are added.
    """
    # Chunk 0 is padding whose state is zero. One more at the end keeps the exporter from specializing on a size of 1.
    chunk_indices = torch.arange(u.shape[0] // CHUNK_LENGTH + 2, device=u.device)
    tokens = (chunk_indices - 1) * CHUNK_LENGTH + torch.arange(CHUNK_LENGTH, device=u.device)[:, None]
    token_indices = tokens.clamp(min=0).minimum(torch.full_like(tokens, u.shape[0] - 1)).flatten()
    u_chunks, step, b, c = (x.index_select(0, token_indices).view(*tokens.shape, *x.shape[1:]) for x in (u, step, b, c))
    step = (step * (tokens >= 0)[:, :, None, None, None])[..., None, :]
    drive = (step * u_chunks[..., None, :]).unbind()
    b_columns, c_rows = b[..., None].unbind(), c[..., None, :].unbind()

    state, outputs = a.new_zeros(()), []
    for t, step_t in enumerate(step.unbind()):
        state = (step_t * a).exp() * state + b_columns[t] * drive[t]
        outputs.append(c_rows[t] @ state)

    elapsed = step.cumsum(0).unbind()
    total_step = elapsed[-1]
    for power in range(DOUBLING_ROUNDS):
        earlier = (chunk_indices - 2**power).clamp(min=0)
        state = state + (total_step * a).exp() * state.index_select(0, earlier)
        total_step = total_step + total_step.index_select(0, earlier)

    initial_state = state.index_select(0, (chunk_indices - 1).clamp(min=0))
    for t in range(CHUNK_LENGTH):
        outputs[t] = outputs[t] + c_rows[t] @ ((elapsed[t] * a).exp() * initial_state)
    y = torch.stack(outputs, 1).flatten(0, 1).squeeze(3)
    return y.index_select(0, torch.arange(u.shape[0], device=u.device) + CHUNK_LENGTH)
