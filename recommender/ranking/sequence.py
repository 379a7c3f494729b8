"""The sequence model: a small network that scores candidates from the last 50 pages of a visit.

Without NumPy, a vector is one Python integer with a 16-bit lane for each element, so that adding or
scaling a whole vector is a single operation. `mining.sequence` trains the same function.
"""

import struct
from collections.abc import Sequence
from itertools import compress
from math import sumprod
from operator import mul

CONTEXT_LENGTH = 50
HIDDEN_SIZE = 96
INPUT_SCALE, WEIGHT_SCALE, OUTPUT_SCALE = 32, 64, 48
"""Fixed-point scales of the input embeddings, of CHANNELS' weights, and of the output embeddings."""
HIDDEN_SCALE = INPUT_SCALE * WEIGHT_SCALE // 256
"""An activation is the high byte of its lane."""
BIAS_ACTIVATION = 4
"""The value of a constant last unit, whose output weights are the targets' biases."""
BYTE_OFFSET, _LANE_OFFSET = 128, 1 << 15


def _compute_decay_weights(decay: float, length: int) -> tuple[int, ...]:
    return tuple(round(WEIGHT_SCALE * decay**age * (1 - decay**2) ** 0.5) for age in range(length))


CHANNELS = (
    (0, (WEIGHT_SCALE,)),
    (1, (WEIGHT_SCALE,)),
    (2, _compute_decay_weights(0.6, 5)),
    (2, _compute_decay_weights(0.85, 16)),
    (2, _compute_decay_weights(0.98, CONTEXT_LENGTH - 2)),
)
"""A page has one input embedding for each channel: (first distance, the weight at each distance from it)."""

HEADER = struct.Struct("<I")
# Each active unit costs a multiplication, and those of the lowest value do not change the hit rate.
_RELU = bytes(byte - BYTE_OFFSET if byte > BYTE_OFFSET + 1 else 0 for byte in range(256))
_BIAS_UNIT = bytes([BIAS_ACTIVATION * HIDDEN_SCALE])
_ROW_SIZE = HIDDEN_SIZE + 1
_UNIT_SLICES = [slice(unit, None, _ROW_SIZE) for unit in range(_ROW_SIZE)]
_ZERO_ROW = bytes(_ROW_SIZE)


def _fill_lanes(value: int, lane_count: int) -> int:
    return value * int.from_bytes(b"\0\1" * lane_count)


def _encode_lanes(vector: int, lane_count: int) -> bytes:
    """The mask makes an overflow wrap around instead of raising."""
    return (vector & (1 << 16 * lane_count) - 1).to_bytes(2 * lane_count)


_HIDDEN_OFFSET, _INPUT_OFFSET = _fill_lanes(_LANE_OFFSET, HIDDEN_SIZE), _fill_lanes(BYTE_OFFSET, HIDDEN_SIZE)


class _InputEmbeddings(dict[int, int]):
    """One channel's vectors by vocabulary index, decoded on first use. Index −1 is an unknown page."""

    def __init__(self, data: memoryview) -> None:
        self[-1], self._data = 0, data

    def __missing__(self, index: int) -> int:
        lanes = bytearray(2 * HIDDEN_SIZE)
        lanes[1::2] = self._data[index * HIDDEN_SIZE : (index + 1) * HIDDEN_SIZE]
        self[index] = vector = int.from_bytes(lanes) - _INPUT_OFFSET
        return vector


class SequenceModel:
    """One site's model, over a vocabulary of n pages. A uint8 encodes (byte − BYTE_OFFSET) / scale.

    HEADER                           n
    int32[n]                         page ids
    bool[n]                          whether the model ranks when this is the current page
    uint8[n, HIDDEN_SIZE + 1]        output embeddings
    uint8[CHANNELS, n, HIDDEN_SIZE]  input embeddings
    """

    __slots__ = ("_channels", "_indices", "output_rows", "sources")

    def __init__(self, data: bytes) -> None:
        (page_count,) = HEADER.unpack_from(data)
        page_ids = struct.unpack_from(f"<{page_count}i", data, HEADER.size)
        flags_start = HEADER.size + 4 * page_count
        is_source, *rows = struct.unpack_from(
            f"{page_count}s" + f"{_ROW_SIZE}s" * page_count, data, flags_start
        )
        self.sources = frozenset(compress(page_ids, is_source))
        self.output_rows: dict[int, bytes] = dict(zip(page_ids, rows))
        self._indices = dict(zip(page_ids, range(page_count)))
        inputs = memoryview(data)[flags_start + page_count * (1 + _ROW_SIZE) :]
        self._channels = [
            (start, weights, _InputEmbeddings(inputs[channel * page_count * HIDDEN_SIZE :]).__getitem__)
            for channel, (start, weights) in enumerate(CHANNELS)
        ]

    def score_candidates(self, context: Sequence[int], candidates: Sequence[int]) -> list[float]:
        """Return log scores, of which the highest is 0. `context` is the visit's page ids, newest first.

        `candidates` must be keys of `output_rows`, and not empty.
        """
        get_index, hidden = self._indices.get, _HIDDEN_OFFSET
        indices = [get_index(page, -1) for page in context]
        for start, weights, get_vector in self._channels:
            hidden += sum(map(mul, weights, map(get_vector, indices[start:])))
        activations = _encode_lanes(hidden, HIDDEN_SIZE)[::2].translate(_RELU) + _BIAS_UNIT
        # With a zero row between rows, a strided slice is one unit's weights in 16-bit lanes.
        matrix = _ZERO_ROW.join(map(self.output_rows.__getitem__, candidates))
        columns = map(int.from_bytes, map(matrix.__getitem__, compress(_UNIT_SLICES, activations)))
        offset = _fill_lanes(_LANE_OFFSET - BYTE_OFFSET * sum(activations), len(candidates))
        products = int(sumprod(activations.replace(b"\0", b""), columns)) + offset
        logits = struct.unpack(f">{len(candidates)}H", _encode_lanes(products, len(candidates)))
        max_logit, step = max(logits), 1 / (HIDDEN_SCALE * OUTPUT_SCALE)
        return [(logit - max_logit) * step for logit in logits]
