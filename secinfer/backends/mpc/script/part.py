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
    exchanges: bool  # whether any party does: mini-batches that share the links must count turns alike


class Part:
    """It is public, and holds nothing from one run to the next."""

    def __init__(
        self, timetable: Timetable, party: int, names: Sequence[str], seeds: Sequence[tuple[int, ...]]
    ) -> None:
        script = timetable.script
        self._word_bits = script.word_bits
        self._results = [("result", slot) for slot, (words, _) in enumerate(script.results) if party in words]
        self._rounds: list[_Round] = []
        for now in range(timetable.rounds):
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
            if stage or routes:
                self._rounds.append(_Round(stage, sends, receives, exchanges=bool(routes)))

    def run(
        self, arguments: Sequence[Tensor], links: Links, round_keys: Tensor, nonce: int, *, offline: bool
    ) -> list[Tensor]:
        """The arguments have one shape, and so do the results. No nonce may be used twice with a key."""
        shape, elements = arguments[0].shape, arguments[0].numel()
        row = row_bytes(elements, self._word_bits)
        buffers: dict[Hashable, Tensor] = {("argument", slot): x for slot, x in enumerate(arguments)}
        for turn in self._rounds:
            if stage := turn.stage:
                inputs = [buffers[name] for name in stage.inputs]
                made = run_stage(
                    stage.code, inputs, round_keys, nonce, elements, self._word_bits, stage.output_kinds
                )
                buffers.update(zip(stage.outputs, made, strict=True))
            if turn.exchanges:
                sends = {peer: buffers[route] for peer, route in turn.sends.items()}
                sizes = {peer: rows * row for peer, (_, rows) in turn.receives.items()}
                for peer, message in links.exchange(sends, sizes, offline=offline).items():
                    buffers[turn.receives[peer][0]] = message
        return [buffers[name].view(shape) for name in self._results]
