"""A server's side of each plan operation, in any protocol."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from secinfer.backends.mpc.formats import Form, Format, is_local, opened_bits
from secinfer.backends.mpc.layers import (
    BIT,
    Adder,
    Admit,
    Convert,
    KeyBitRescale,
    Larger,
    Release,
    RescaleLayer,
    Sign,
    Table,
    Verdict,
)
from secinfer.backends.mpc.party import Party
from secinfer.backends.mpc.setting import Setting
from secinfer.crypto.parameters import DIGEST_BITS
from secinfer.net.meter import END
from secinfer.ops.queue import Queue
from secinfer.ops.ring import gather_terms
from secinfer.plan.program import Argmax, Input, Lookup, Max, NotNegative, Rescale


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
        self._digest = torch.zeros(len(inputs[0]), dtype=torch.int64)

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
        if is_local(step):
            return self._local(at, [self._queue.upload(self._shares[source]) for source in step.sources])
        match step:
            case Input():
                return self._admit(at, step, wanted)
            case Rescale():
                return self._rescale(step, wanted)
            case NotNegative() | Lookup():
                return self._function(step, wanted)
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

    def _admit(self, at: int, step: Input, wanted: Format) -> Tensor:
        if not self._setting.protocol.verified:
            return self._shares[at]
        x = self._operand(at)
        layer = Admit(self._adder(x), self._setting.input_formats[at], wanted, step.low, step.bits)
        y, *alarms = self._party.run(layer, x)
        self._digest = self._party.digest(alarms, self._digest)
        return y

    def _rescale(self, step: Rescale, wanted: Format) -> Tensor:
        (source,) = step.sources
        x, given = self._operand(source), Format(self._formats[source].form, opened_bits(step))
        fields = self._adder(x), given, wanted, step.shift, step.kept, step.width, step.rectify
        y, *alarms = self._party.run(
            KeyBitRescale(*fields, step.blur) if step.random else RescaleLayer(*fields), x
        )
        if step.checked:
            self._digest = self._party.digest(alarms, self._digest)
        return y

    def _function(self, step: NotNegative | Lookup, wanted: Format) -> Tensor:
        (at,) = step.sources
        x, source = self._operand(at), self._plan.steps[at]
        fields = self._adder(x), Format(self._formats[at].form, source.bits), wanted
        if isinstance(step, NotNegative):
            return self._party.run(Sign(*fields), x)[0]
        functions = tuple(map(tuple, step.table.tolist()))
        return torch.cat(self._party.run(Table(*fields, source.low, functions), x), dim=1)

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
            digest = Format(Form.SUM, DIGEST_BITS)
            guards = self._party.run(Verdict(Adder.PREFIX, digest, BIT), self._digest[:, None])
        released = []
        for output in self._plan.outputs:
            x, bits = self._operand(output), self._plan.steps[output].bits
            given, wanted = Format(self._formats[output].form, bits), Format(Form.MASKED, bits)
            layer = Release(Adder.PREFIX, given, wanted, guarded=bool(guards))
            released += self._party.run(
                layer, x, *(bit.to(x.device).expand_as(x).contiguous() for bit in guards)
            )
        return torch.cat([x.long() for x in self._queue.download(released) + guards], dim=1)
