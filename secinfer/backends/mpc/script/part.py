"""One party's part in a script: a kernel call and an exchange of messages in each round."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from secinfer.net.links import Links
from secinfer.ops.script import Compiled
from secinfer.ops.stage import DIGEST_OUTPUT, row_bytes, run_stage


class _Round(NamedTuple):
    """Buffers go by their numbers."""

    code: Tensor | None
    inputs: list[int]
    outputs: list[int]
    kinds: list[int]
    sends: list[tuple[str, int]]
    receives: list[tuple[str, int, int]]  # the peer, the buffer and its rows


class Part:
    """It is public, and holds nothing from one run to the next."""

    def __init__(self, script: Compiled, party: int, names: Sequence[str]) -> None:
        self._word_bits = script.word_bits
        own = [(number, x.kind) for number, x in enumerate(script.buffers) if x.sender == party]
        self._results = [number for number, kind in own if kind < 0]
        self._digests = [number for number, kind in own if kind == DIGEST_OUTPUT]
        rounds = defaultdict(lambda: _Round(None, [], [], [], [], []))
        for (maker, now), (code, inputs, outputs) in script.stages.items():
            if maker == party:
                kinds = [script.buffers[number].kind for number in outputs]
                rounds[now] = _Round(code, inputs, outputs, kinds, [], [])
        for number, (now, sender, receiver, rows) in script.messages():
            if sender == party:
                rounds[now].sends.append((names[receiver], number))
            if receiver == party:
                rounds[now].receives.append((names[sender], number, rows))
        self._rounds = [rounds[now] for now in sorted(rounds)]

    def run(
        self, arguments: Sequence[Tensor], links: Links, round_keys: Tensor, nonce: int, *, offline: bool
    ) -> tuple[list[Tensor], list[Tensor]]:
        """The results, which have the arguments' shape, and the digests of the party's checks.

        `round_keys` has one line, or one for each sample. No nonce may be used twice with a key.
        """
        units, word_bits = round_keys.shape[0], self._word_bits
        shape, elements = arguments[0].shape, arguments[0].numel() // units
        row, buffers = units * row_bytes(elements, word_bits), dict(enumerate(arguments))
        for code, inputs, outputs, kinds, sends, receives in self._rounds:
            if code is not None:
                read = [buffers[number] for number in inputs]
                made = run_stage(code, read, round_keys, nonce, elements, word_bits, kinds)
                buffers.update(zip(outputs, made, strict=True))
            if sends or receives:
                messages = {peer: buffers[number] for peer, number in sends}
                sizes = {peer: rows * row for peer, _, rows in receives}
                heard = links.exchange(messages, sizes, offline=offline)
                for peer, number, _ in receives:
                    buffers[number] = heard[peer]
        return [buffers[at].view(shape) for at in self._results], [buffers[at] for at in self._digests]
