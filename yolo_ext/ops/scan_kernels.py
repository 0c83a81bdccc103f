"""The selective scan on a CPU, compiled by Numba. `selective_scan` describes the arrays.

A call serves one sequence and the channels from `low` to `high`. The state stays in the processor's cache, and only
every `CHUNK`th one is kept. The backward pass rebuilds those between.
"""

import numpy as np
from numba import njit

CHUNK = 16
_LN2, _LOG2_E = np.float32(np.log(2)), np.float32(1 / np.log(2))
_TAYLOR = tuple(np.float32(1 / factorial) for factorial in (720, 120, 24, 6, 2, 1, 1))
_ZERO, _HALF, _FLOOR = np.float32(0), np.float32(0.5), np.float32(-40)
_compiled = njit(nogil=True, cache=True, fastmath={"contract", "reassoc", "nsz"}, error_model="numpy")
Array = np.ndarray


@_compiled
def _exp(x: np.float32) -> np.float32:
    """For x <= 0, to float32's precision. The C library's cannot be vectorised. The floor avoids slow subnormals."""
    x = x if x > _FLOOR else _FLOOR
    power = np.floor(x * _LOG2_E + _HALF)
    rest, series = x - power * _LN2, _TAYLOR[0]
    for term in _TAYLOR[1:]:
        series = series * rest + term
    return series * np.int32((np.int32(power) + 127) << 23).view(np.float32)


@_compiled
def forward(
    u: Array, step: Array, a: Array, b: Array, c: Array, order: Array, y: Array, kept: Array, low: int, high: int
) -> None:
    """Add to `y`, and fill `kept` (directions, chunks, state, width) unless it has no chunks."""
    size, width = a.shape[1], high - low
    drive, total = np.empty(width, np.float32), np.empty(width, np.float32)
    for g in range(len(order)):
        h, rates = np.zeros((size, width), np.float32), a[g, :, low:high].copy()
        for i, t in enumerate(order[g]):
            if i % CHUNK == 0 and kept.shape[1]:
                for n in range(size):
                    _copy(kept[g, i // CHUNK, n, low:high], h[n])
            steps, inputs, outputs = step[t, g, low:high], u[t, low:high], y[t, low:high]
            for d in range(width):
                drive[d], total[d] = steps[d] * inputs[d], outputs[d]
            for n in range(size):
                into, out_of = b[t, g, n], c[t, g, n]
                for d in range(width):
                    h[n, d] = state = _exp(steps[d] * rates[n, d]) * h[n, d] + into * drive[d]
                    total[d] += out_of * state
            _copy(outputs, total)


@_compiled
def backward(
    u: Array,
    step: Array,
    a: Array,
    b: Array,
    c: Array,
    order: Array,
    kept: Array,
    of_y: Array,
    of_u: Array,
    of_step: Array,
    of_a: Array,
    of_b: Array,
    of_c: Array,
    low: int,
    high: int,
) -> None:
    """Add to the gradient `of_u`, and fill the others with what these channels contribute."""
    size, width, length = a.shape[1], high - low, order.shape[1]
    h, decay = np.empty((CHUNK + 1, size, width), np.float32), np.empty((CHUNK, size, width), np.float32)
    drive = np.empty((CHUNK, width), np.float32)
    of_drive, through_decay = np.empty(width, np.float32), np.empty(width, np.float32)
    for g in range(len(order)):
        rates = a[g, :, low:high].copy()
        of_h, of_rates = np.zeros_like(rates), np.zeros_like(rates)
        for start in range((length - 1) // CHUNK * CHUNK, -1, -CHUNK):
            tokens = order[g, start : start + CHUNK]
            for n in range(size):
                _copy(h[0, n], kept[g, start // CHUNK, n, low:high])
            for i, t in enumerate(tokens):
                steps, inputs, driven = step[t, g, low:high], u[t, low:high], drive[i]
                before, after, decays = h[i], h[i + 1], decay[i]
                for d in range(width):
                    driven[d] = steps[d] * inputs[d]
                for n in range(size):
                    into = b[t, g, n]
                    for d in range(width):
                        decays[n, d] = factor = _exp(steps[d] * rates[n, d])
                        after[n, d] = factor * before[n, d] + into * driven[d]
            for i in range(len(tokens) - 1, -1, -1):
                t = tokens[i]
                steps, inputs, driven, of_output = step[t, g, low:high], u[t, low:high], drive[i], of_y[t, low:high]
                before, after, decays = h[i], h[i + 1], decay[i]
                of_drive[:], through_decay[:] = 0, 0
                for n in range(size):
                    into, out_of, of_into, of_out = b[t, g, n], c[t, g, n], _ZERO, _ZERO
                    for d in range(width):
                        of_state = of_h[n, d] + of_output[d] * out_of
                        of_out += of_output[d] * after[n, d]
                        of_into += of_state * driven[d]
                        of_drive[d] += of_state * into
                        of_h[n, d] = of_state * decays[n, d]
                    of_b[t, g, n], of_c[t, g, n] = of_into, of_out
                    for d in range(width):
                        of_exponent = of_h[n, d] * before[n, d]
                        through_decay[d] += of_exponent * rates[n, d]
                        of_rates[n, d] += of_exponent * steps[d]
                of_steps, of_inputs = of_step[t, g, low:high], of_u[t, low:high]
                for d in range(width):
                    of_steps[d] = through_decay[d] + of_drive[d] * inputs[d]
                    of_inputs[d] += of_drive[d] * steps[d]
        for n in range(size):
            _copy(of_a[g, n, low:high], of_rates[n])


@_compiled
def _copy(target: Array, source: Array) -> None:
    """Assigning to a slice takes several times as long, to compile and to run."""
    for d in range(len(target)):
        target[d] = source[d]
