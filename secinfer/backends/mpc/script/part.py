"""One party's part in a script: a kernel call and an exchange of messages in each round."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from operator import itemgetter
from typing import NamedTuple, TypeAlias

from torch import Tensor

from secinfer.net.links import Links
from secinfer.ops.script import Compiled
from secinfer.ops.stage import DIGEST_OUTPUT, row_bytes, run_stage

Picker: TypeAlias = Callable[[list[Tensor]], Sequence[Tensor]]
"""Takes some of a run's buffers. They are listed as they come: arguments, then what is made and heard."""


class _Round(NamedTuple):
    code: Tensor | None
    inputs: Picker
    output_kinds: list[int]
    receivers: list[str]
    messages: Picker


class Part:
    """It is public, and holds nothing from one run to the next.

    A small layer spends more time in `run` than in its kernels, so all that can be is looked up here.
    """

    def __init__(self, script: Compiled, party: int, names: Sequence[str]) -> None:
        self._word_bits = script.word_bits
        self._rounds: list[_Round] = []
        buffers, expected = script.buffers, []
        held = [number for number, buffer in enumerate(buffers) if buffer.round < 0]
        for now in sorted({buffer.round for buffer in buffers if party in (buffer.sender, buffer.receiver)}):
            code, inputs, outputs = script.stages.get((party, now), (None, [], []))
            sent = [number for number in outputs if buffers[number].receiver != party]
            heard = [number for number, x in script.messages if (x.round, x.receiver) == (now, party)]
            held += outputs + heard
            kinds, receivers = (
                [buffers[at].kind for at in outputs],
                [names[buffers[at].receiver] for at in sent],
            )
            self._rounds.append(_Round(code, _picker(held, inputs), kinds, receivers, _picker(held, sent)))
            expected.append({names[buffers[number].sender]: buffers[number].kind for number in heard})
        made = [(number, buffer.kind) for number, buffer in enumerate(buffers) if buffer.sender == party]
        self._results = _picker(held, [number for number, kind in made if kind < 0])
        self._digests = _picker(held, [number for number, kind in made if kind == DIGEST_OUTPUT])
        self._sizes = lru_cache(16)(partial(_in_bytes, expected))

    def run(
        self, arguments: Sequence[Tensor], links: Links, round_keys: Tensor, nonce: int, *, offline: bool
    ) -> tuple[list[Tensor], Sequence[Tensor]]:
        """The results, which have the arguments' shape, and the digests of the party's checks.

        `round_keys` has one line, or one for each sample. No nonce may be used twice with a key.
        """
        units, word_bits, buffers = round_keys.shape[0], self._word_bits, list(arguments)
        shape, elements = arguments[0].shape, arguments[0].numel() // units
        expected = self._sizes(units * row_bytes(elements, word_bits))
        for (code, inputs, kinds, receivers, messages), sizes in zip(self._rounds, expected, strict=True):
            if code is not None:
                buffers += run_stage(code, inputs(buffers), round_keys, nonce, elements, word_bits, kinds)
            if receivers or sizes:
                sends = dict(zip(receivers, messages(buffers), strict=True))
                buffers += map(links.exchange(sends, sizes, offline=offline).__getitem__, sizes)
        return [x.view(shape) for x in self._results(buffers)], self._digests(buffers)


def _picker(held: list[int], numbers: Sequence[int]) -> Picker:
    places = [held.index(number) for number in numbers]
    if len(places) > 1:
        return itemgetter(*places)
    return itemgetter(slice(places[0], places[0] + 1) if places else slice(0))


def _in_bytes(expected: Sequence[dict[str, int]], row: int) -> list[dict[str, int]]:
    return [{peer: rows * row for peer, rows in heard.items()} for heard in expected]
