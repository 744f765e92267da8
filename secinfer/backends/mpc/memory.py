"""Predicts the memory of Trio's and Quad's parties, from the buffers of the plan's scripts."""

import math

from secinfer.backends import footprint
from secinfer.backends.mpc import cost
from secinfer.backends.mpc.compiling import compiled
from secinfer.backends.mpc.formats import P0
from secinfer.backends.mpc.setting import PREPARED_BATCH, Setting
from secinfer.backends.prediction import Memory, Place
from secinfer.ops.stage import row_bytes

_SCRIPT_BYTES = 5 << 18  # that writing scripts leaves behind, times the square root of their number
_SUMMING = 2.5  # copies of the largest layer, where a server adds up summands
_TRIMMED = 0.5  # of the usual passing copies, since such a server trims the heap as it goes
_KEPT = 0.4  # of what loading frees stays in the heaps
_AHEAD = 0.48  # of the dealer's messages lie unread at the worst moment, since it waits for nobody
_MOST_AHEAD = 1.25  # of the largest step's memory, where that levels off in a deep plan
_SLACK = {3: 1.1, 4: 1.5}  # for the gaps in so many servers' heaps


def predict(setting: Setting, samples: int, dealings: int, lanes: int, *, prepared: bool) -> Memory:
    """`samples` are spread over the lanes."""
    plan, protocol, servers = setting.plan, setting.protocol, len(setting.protocol.servers)
    words = [format.ring.itemsize for format in setting.formats]
    weights = footprint.weight_bytes(plan, words, [format.product_bits for format in setting.formats])
    # Seeds stand for the other shares, and threads that are dealt the same tensor share it.
    dealt = sum(weights.plain) * (1 if protocol.verified or setting.public_weights else 2)
    passing = weights.loading
    if protocol.verified and not setting.public_weights:
        passing = max(_TRIMMED * passing, _SUMMING * max(weights.plain))
    loading = dealings * dealt + (servers - 1) * passing  # they seldom all peak at once
    scripts = cost.schedule(setting, PREPARED_BATCH if prepared else -(-samples // lanes))
    written = _SCRIPT_BYTES * math.sqrt(len({call.layer for calls in scripts.values() for call in calls}))
    held = footprint.START_BYTES + written + servers * dealings * weights.laid_out + _KEPT * loading

    live, working, dealers = footprint.live_bytes(plan, words), dict[Place, int](), 0
    for at, calls in scripts.items():
        buffers = [0]
        for layer, elements, _ in calls:
            made, row = compiled(protocol, layer).buffers, row_bytes(elements, layer.word_bits)
            buffers.append(row * sum(abs(buffer.kind) for buffer in made if buffer.round >= 0))
            dealers += row * sum(buffer.kind for buffer in made if buffer.sender == P0 != buffer.receiver)
        working[at] = max(buffers) + servers * live[max(at, -1)]
    ahead = min(_AHEAD * dealers, _MOST_AHEAD * _SLACK[servers] * max(working.values()))
    return Memory(
        round(held),
        {at: round(samples * (ahead + _SLACK[servers] * size)) for at, size in working.items()},
        round((1 - _KEPT) * loading),
    )
