"""One party's part in a script: a kernel call and an exchange of messages in each round."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from torch import Tensor

from secinfer.backends.mpc.script.assemble import Assembler, Stage
from secinfer.backends.mpc.script.timetable import Route, Timetable
from secinfer.net.links import Links
from secinfer.ops.stage import row_bytes, run_stage


@dataclass(frozen=True)
class _Round:
    stage: Stage | None
    sends: dict[str, Route]
    receives: dict[str, tuple[Route, int]]


class Part:
    """It is public, and holds nothing from one run to the next."""

    def __init__(
        self, timetable: Timetable, party: int, names: Sequence[str], seeds: Sequence[tuple[int, ...]]
    ) -> None:
        script = timetable.script
        self._word_bits = script.word_bits
        self._results = [("result", slot) for slot, (words, _) in enumerate(script.results) if party in words]
        self._rounds: list[_Round] = []
        for now in timetable.rounds:
            routes = [
                route for route in timetable.layouts if route.round == now and route.sender != route.receiver
            ]
            sends = {names[route.receiver]: route for route in routes if route.sender == party}
            receives = {
                names[route.sender]: (route, timetable.layouts[route].rows)
                for route in routes
                if route.receiver == party
            }
            stage = Assembler(timetable, party, now, seeds).assemble()
            if stage or receives:
                self._rounds.append(_Round(stage, sends, receives))

    def run(
        self, arguments: Sequence[Tensor], links: Links, round_keys: Tensor, nonce: int, *, offline: bool
    ) -> tuple[list[Tensor], list[Tensor]]:
        """The results, which have the arguments' shape, and the digests of the party's checks.

        `round_keys` has one line, or one for each sample. No nonce may be used twice with a key.
        """
        units = round_keys.shape[0]
        shape, elements = arguments[0].shape, arguments[0].numel() // units
        row, digests = units * row_bytes(elements, self._word_bits), []
        buffers: dict[Hashable, Tensor] = {("argument", slot): x for slot, x in enumerate(arguments)}
        for turn in self._rounds:
            if stage := turn.stage:
                inputs = [buffers[name] for name in stage.inputs]
                made = run_stage(
                    stage.code, inputs, round_keys, nonce, elements, self._word_bits, stage.output_kinds
                )
                buffers.update(zip(stage.outputs, made, strict=True))
                if "digest" in buffers:
                    digests.append(buffers.pop("digest"))
            if turn.sends or turn.receives:
                sends = {peer: buffers[route] for peer, route in turn.sends.items()}
                sizes = {peer: rows * row for peer, (_, rows) in turn.receives.items()}
                for peer, message in links.exchange(sends, sizes, offline=offline).items():
                    buffers[turn.receives[peer][0]] = message
        return [buffers[name].view(shape) for name in self._results], digests
