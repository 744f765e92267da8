"""A server's side of each plan operation, in any protocol."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from secinfer.backends.mpc.formats import Form, Format
from secinfer.backends.mpc.layers import BIT, Adder, Convert, Larger, Release, Verdict
from secinfer.backends.mpc.party import Party
from secinfer.backends.mpc.setting import Setting
from secinfer.crypto.parameters import DIGEST_BITS
from secinfer.net.meter import END
from secinfer.ops.queue import Queue
from secinfer.ops.ring import gather_terms
from secinfer.plan.program import Argmax, Input, Lookup, Max, NotNegative, Rescale

_VERDICT = Verdict(Adder.PREFIX, Format(Form.SUM, DIGEST_BITS), BIT)


class Steps:
    """One pass over the plan. Each share stays on the CPU or on the queue's device, wherever it was made.

    `local` evaluates a step that needs no message. Circuits are chosen as for `batch` samples.
    """

    def __init__(
        self,
        setting: Setting,
        party: Party,
        local: Callable[[int, Sequence[Tensor]], Tensor],
        queue: Queue,
        inputs: Sequence[Tensor],
        batch: int,
    ) -> None:
        self._setting, self._plan, self._formats = setting, setting.plan, setting.formats
        self._party, self._local, self._queue, self._batch = party, local, queue, batch
        self._shares = dict(enumerate(inputs))
        self._samples = inputs[0].shape[0]

    def run(self, enter: Callable[[int], None] = lambda at: None) -> Tensor:
        """MASKED shares of the outputs and the range bit, as int64 [samples, all their sizes]."""
        for at in range(len(self._plan.steps)):
            enter(at)
            self._shares[at] = self._evaluate(at)
            for finished in self._setting.last_uses[at]:
                del self._shares[finished]
        enter(END)
        return self._release()

    def _evaluate(self, at: int) -> Tensor:
        step, wanted = self._plan.steps[at], self._formats[at]
        if self._setting.local[at]:
            return self._local(at, [self._queue.upload(self._shares[source]) for source in step.sources])
        match step:
            case Rescale():
                return self._checked(at, step.sources[0])
            case Input():
                return self._checked(at, at) if self._setting.protocol.verified else self._shares[at]
            case NotNegative() | Lookup():
                layer = self._setting.layer(at, self._batch)
                return torch.cat(self._party.run(layer, self._operand(step.sources[0])), dim=1)
            case Max():
                bits = self._plan.steps[step.sources[0]].bits + 1
                largest = self._tournament(self._candidates(step, bits), bits)
                return self._convert(largest, Format(Form.MASKED, bits), wanted, step.low)
            case Argmax():
                return self._argmax(step, wanted)
        raise TypeError(f"{type(step).__name__} is not an operation on shares.")

    def _operand(self, at: int) -> Tensor:
        return self._queue.place(self._shares[at])

    def _adder(self, x: Tensor) -> Adder:
        return self._setting.adder_for(x.numel() // x.shape[0] * self._batch)

    def _checked(self, at: int, source: int) -> Tensor:
        """The result of a step's script, which may also give alarms."""
        y, *alarms = self._party.run(self._setting.layer(at, self._batch), self._operand(source))
        self._party.watch(alarms)
        return y

    def _argmax(self, step: Argmax, wanted: Format) -> Tensor:
        """Labels ride below the values, where they break ties and follow the winner at no cost."""
        bits, below = self._plan.steps[step.sources[0]].bits + 1, step.bits + 1
        ring = Format(Form.MASKED, bits + below).ring
        candidates = self._candidates(step, bits).to(ring)
        labelled = self._party.add_public(candidates << below, -step.labels.to(candidates.device))
        return self._convert(-self._tournament(labelled, bits + below), Format(Form.MASKED, below), wanted, 0)

    def _candidates(self, step: Max | Argmax, bits: int) -> Tensor:
        """[samples, ways, size], MASKED modulo 2^bits."""
        (source,) = step.sources
        given = Format(self._formats[source].form, bits)
        x = self._convert(self._operand(source), given, Format(Form.MASKED, bits), 0)
        return gather_terms(x, step.index.to(x.device))

    def _tournament(self, candidates: Tensor, bits: int) -> Tensor:
        masked = Format(Form.MASKED, bits)
        while pairs := candidates.shape[1] // 2:
            a, b, odd = candidates.tensor_split((pairs, 2 * pairs), dim=1)
            layer = Larger(self._adder(a), masked, masked)
            (winners,) = self._party.run(layer, a.contiguous(), b.contiguous())
            candidates = torch.cat([winners, odd], dim=1) if odd.numel() else winners
        return candidates[:, 0]

    def _convert(self, x: Tensor, given: Format, wanted: Format, low: int) -> Tensor:
        if given.form is wanted.form and given.bits >= wanted.bits:
            return x.to(wanted.ring)
        return self._party.run(Convert(Adder.RIPPLE, given, wanted, low), x)[0]

    def _release(self) -> Tensor:
        """The outputs and the range bit, to reveal. An output is zeroed first if the bit says it is wrong."""
        guards: list[Tensor] = []
        if self._setting.checked:
            guards = self._party.run(_VERDICT, self._party.range_digest(self._samples)[:, None])
        released = []
        for output in self._plan.outputs:
            x, bits = self._operand(output), self._plan.steps[output].bits
            given, wanted = Format(self._formats[output].form, bits), Format(Form.MASKED, bits)
            layer = Release(Adder.PREFIX, given, wanted, guarded=bool(guards))
            released += self._party.run(
                layer, x, *(bit.to(x.device).expand_as(x).contiguous() for bit in guards)
            )
        return torch.cat([x.long() for x in self._queue.download(released) + guards], dim=1)
