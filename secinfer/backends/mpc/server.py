"""A server's side of each plan operation."""

from collections.abc import Callable

import torch
from torch import Tensor

from secinfer.backends.base import Server
from secinfer.backends.mpc.formats import Form, Format, choose_formats, opened_bits, weight_specs
from secinfer.backends.mpc.layers import BIT, Adder, Convert, Larger, Release, RescaleLayer, Verdict
from secinfer.backends.mpc.trio.party import Party, receive_shares, summand
from secinfer.crypto.parameters import DIGEST_BITS
from secinfer.net.links import Links
from secinfer.ops.ring import Convolution, combine, gather, gather_terms
from secinfer.plan.program import Add, Argmax, Gather, Linear, Max, Plan, Rescale


class MpcServer(Server):
    """`adder_for` picks the circuit for a layer of so many elements."""

    def __init__(self, plan: Plan, links: Links, adder_for: Callable[[int], Adder]) -> None:
        self.plan, self.links, self.adder_for = plan, links, adder_for
        self.formats = choose_formats(plan)
        self.last_uses = plan.last_uses()
        self.convolutions: dict[int, Convolution] = {}
        self.biases: dict[int, Tensor] = {}
        weights = receive_shares(list(weight_specs(plan, self.formats).values()), links)
        for at, step in enumerate(plan.steps):
            if isinstance(step, Linear):
                weight = next(weights)
                bias = summand(next(weights), Form.FACTOR, links) if step.bias else None
                self.convolutions[at] = Convolution(
                    step.geometry, weight, bias, self.formats[at].product_bits
                )
            elif isinstance(step, Add) and step.bias:
                self.biases[at] = _as_form(next(weights), Form.FACTOR, self.formats[at], links)

    def infer(self, samples: int) -> None:
        _Call(self, samples).run()


class _Call:
    """The shares of one piece of a batch."""

    def __init__(self, server: MpcServer, samples: int) -> None:
        self._server, self._plan, self._formats = server, server.plan, server.formats
        self._party = Party(server.links)
        specs = [((samples, step.size), self._formats[at].ring) for at, step in enumerate(self._plan.inputs)]
        self._shares = dict(enumerate(receive_shares(specs, server.links)))
        self._digest = torch.zeros(samples, dtype=torch.int64)

    def run(self) -> None:
        for at in range(len(self._shares), len(self._plan.steps)):
            self._shares[at] = self._evaluate(at)
            for finished in self._server.last_uses[at]:
                del self._shares[finished]
        self._release()

    def _evaluate(self, at: int) -> Tensor:
        step, wanted = self._plan.steps[at], self._formats[at]
        match step:
            case Linear():
                return self._server.convolutions[at](self._shares[step.sources[0]])
            case Add():
                return combine(self._sources(at), step.coefficients, self._server.biases.get(at))
            case Gather():
                return gather(self._sources(at), step.index)
            case Rescale():
                return self._rescale(step, wanted)
            case Max():
                bits = self._plan.steps[step.sources[0]].bits + 1
                largest = self._tournament(self._candidates(step, bits), bits)
                return self._convert(largest, Format(Form.MASKED, bits), wanted, step.low)
            case Argmax():
                return self._argmax(step, wanted)
        raise TypeError(f"{type(step).__name__} is not an operation on shares.")

    def _sources(self, at: int) -> list[Tensor]:
        return [
            _as_form(self._shares[source], self._formats[source].form, self._formats[at], self._server.links)
            for source in self._plan.steps[at].sources
        ]

    def _rescale(self, step: Rescale, wanted: Format) -> Tensor:
        (source,) = step.sources
        x, given = self._shares[source], Format(self._formats[source].form, opened_bits(step))
        adder = self._server.adder_for(x.numel())
        y, *alarms = self._party.run(
            RescaleLayer(adder, given, wanted, step.shift, step.kept, step.width, step.rectify), x
        )
        if step.checked:
            self._digest = self._party.digest(alarms, self._digest)
        return y

    def _argmax(self, step: Argmax, wanted: Format) -> Tensor:
        """Labels ride below the values, where they break ties and follow the winner at no cost."""
        bits, below = self._plan.steps[step.sources[0]].bits + 1, step.bits + 1
        ring = Format(Form.MASKED, bits + below).ring
        labelled = self._party.add_public(self._candidates(step, bits).to(ring) << below, -step.labels)
        return self._convert(-self._tournament(labelled, bits + below), Format(Form.MASKED, below), wanted, 0)

    def _candidates(self, step: Max | Argmax, bits: int) -> Tensor:
        """[samples, ways, size], MASKED modulo 2^bits."""
        (source,) = step.sources
        given = Format(self._formats[source].form, bits)
        x = self._convert(self._shares[source], given, Format(Form.MASKED, bits), 0)
        return gather_terms(x, step.index)

    def _tournament(self, candidates: Tensor, bits: int) -> Tensor:
        masked = Format(Form.MASKED, bits)
        while pairs := candidates.shape[1] // 2:
            a, b, odd = candidates.tensor_split((pairs, 2 * pairs), dim=1)
            layer = Larger(self._server.adder_for(a.numel()), masked, masked)
            (winners,) = self._party.run(layer, a.contiguous(), b.contiguous())
            candidates = torch.cat([winners, odd], dim=1) if odd.numel() else winners
        return candidates[:, 0]

    def _convert(self, x: Tensor, given: Format, wanted: Format, low: int) -> Tensor:
        if given.form is wanted.form and given.bits >= wanted.bits:
            return x.to(wanted.ring)
        return self._party.run(Convert(Adder.RIPPLE, given, wanted, low), x)[0]

    def _release(self) -> None:
        """Reveal the outputs and the range bit. An output is zeroed first if the bit says it is wrong."""
        guards: list[Tensor] = []
        if self._plan.checked:
            digest = Format(Form.SUM, DIGEST_BITS)
            guards = self._party.run(Verdict(Adder.PREFIX, digest, BIT), self._digest[:, None])
        released = []
        for output in self._plan.outputs:
            x, bits = self._shares[output], self._plan.steps[output].bits
            given, wanted = Format(self._formats[output].form, bits), Format(Form.MASKED, bits)
            layer = Release(Adder.PREFIX, given, wanted, guarded=bool(guards))
            released += self._party.run(layer, x, *(guard.expand_as(x).contiguous() for guard in guards))
        self._party.reveal(torch.cat([x.long() for x in released + guards], dim=1))


def _as_form(x: Tensor, form: Form, wanted: Format, links: Links) -> Tensor:
    return (summand(x, form, links) if wanted.form is Form.SUM else x).to(wanted.ring)
