"""Seeded damage to bytes and to documents, and the limits within which a parser must answer.

SECINFER_FUZZ_SEED chooses other inputs, and SECINFER_FUZZ_SCALE that many times as many.
"""

import copy
import math
import os
import random
import resource
import time
from contextlib import contextmanager

import psutil

SEED = int(os.environ.get("SECINFER_FUZZ_SEED", 0))
SCALE = int(os.environ.get("SECINFER_FUZZ_SCALE", 1))
MOST_BYTES, MOST_CPU_SECONDS = 1 << 29, 5

EDGES = [
    sign * ((1 << bits) + nudge)
    for bits in (0, 5, 6, 16, 31, 32, 63)
    for nudge in (-1, 0, 1)
    for sign in (1, -1)
]
REALS = [0.0, -1.0, 0.5, 1e-320, 1e308, math.inf, -math.inf, math.nan]
TEXTS = ["", " ", "../x", "~nobody-at-all/x", "\0", "\n", "é", "type", "x" * 3000]
ODDITIES = [None, True, False, [], {}, [[]], [None], {"type": None}, 1, 0.5, "x"]


def draws(count):
    """A generator for each case, so that one case's draws do not move the next one's."""
    for case in range(count * SCALE):
        yield random.Random(f"{SEED} {case}")


@contextmanager
def bounded():
    """Within this, a large allocation fails. The time is this thread's, whatever the machine's load."""
    before, began = resource.getrlimit(resource.RLIMIT_AS), time.thread_time()
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + MOST_BYTES, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)
        assert time.thread_time() - began < MOST_CPU_SECONDS


def damage_bytes(draw, data):
    data = bytearray(data)
    for _ in range(draw.choice([1, 1, 1, 2, 5])):
        at, length = draw.randrange(len(data) + 1), draw.choice([1, 1, 2, 4, 8, 40])
        match draw.randrange(8):
            case 0:
                data[at : at + 1] = [byte ^ 1 << draw.randrange(8) for byte in data[at : at + 1]]
            case 1:
                data[at : at + 1] = [draw.choice(b'0129-"[]{},.=e\n')]
            case 2:
                data[at : at + length] = draw.randbytes(length)
            case 3:
                data[at : at + length] = draw.choice([b"\0", b"\xff"]) * length
            case 4:
                del data[at : draw.choice([at + length, len(data)])]
            case 5:
                data[at:at] = data[draw.randrange(len(data) + 1) :][:length]
            case 6:
                data[at:at] = draw.choice([b"[", b'{"a":', b"\x91", b"9"]) * 5000  # deep, or a long number
            case 7:
                data[at : at + length] = draw.choice([b"0", b"1"])
    return bytes(data)


def damage_document(draw, document):
    """A copy of nested lists and dicts with a few changes, most of which keep a value's type."""
    root = [copy.deepcopy(document)]
    for _ in range(draw.choice([1, 1, 1, 2, 3])):
        places = list(_places(root))
        parent, key = draw.choice(places)
        value = parent[key]
        match draw.randrange(10):
            case 0:
                parent[key] = copy.deepcopy(draw.choice(ODDITIES))
            case 1 if parent is not root:
                del parent[key]
            case 2 | 3:
                parent[key] = copy.deepcopy(
                    draw.choice([x[k] for x, k in places if type(x[k]) is type(value)])
                )
            case 4 if type(value) is int:  # a size must often change everywhere, to get past the checks
                changed = _alike(draw, value)
                for x, k in places:
                    x[k] = changed if type(x[k]) is int and x[k] == value else x[k]
            case _:
                parent[key] = _alike(draw, value)
    return root[0]


def _places(node):
    for key in range(len(node)) if isinstance(node, list) else node if isinstance(node, dict) else ():
        yield node, key
        yield from _places(node[key])


def _alike(draw, value):
    match value:
        case bool() | None:
            return not value
        case int():
            near = [0, value - 1, value + 1, 2 * value, draw.randrange(70)]
            return min(max(draw.choice(draw.choice([near, EDGES])), -1 << 63), (1 << 64) - 1)
        case float():
            return draw.choice(REALS)
        case str():
            return draw.choice(TEXTS)
        case bytes():
            return damage_bytes(draw, value)
        case list():
            return draw.choice([[], value[1:], value[::-1], value + copy.deepcopy(value[:1])])
    emptied = {key: [] for key, x in value.items() if isinstance(x, list)}
    return value | draw.choice([emptied, {draw.choice(TEXTS): 0}])
