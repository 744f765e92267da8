"""The online phase: one walk through the plan, the same for both parties.

The client's share of a linear layer is known offline, so it never waits to open the next index. A layer with
its ReLU therefore takes one message each way in sequence.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from secinfer.backends.tabula.circuit import Circuit
from secinfer.backends.tabula.gadgets.base import Drawn, Gadget, Party
from secinfer.crypto.generator import Generator, fresh_seed
from secinfer.crypto.parameters import DIGEST_BITS, SEED_BYTES
from secinfer.net.meter import END
from secinfer.ops import aes
from secinfer.ops.devices import CPU, placed
from secinfer.ops.ring import Convolution, combine, gather, gather_terms, ring_for
from secinfer.ops.tables import add_packed, pack_bits, packed_bytes
from secinfer.plan import program
from secinfer.plan.program import Result, Weights


class Model:
    """The server's weights, ready for use on its device."""

    def __init__(self, circuit: Circuit, weights: Weights, device: torch.device) -> None:
        self.device, self.weights = device, weights
        self.biases: dict[int, Tensor] = {}
        self.layers: dict[int, Convolution] = {}
        for at, (step, ring) in enumerate(zip(circuit.plan.steps, circuit.rings, strict=True)):
            if isinstance(step, program.Linear | program.Add) and step.bias:
                self.biases[at] = weights[step.bias].to(device, ring)
            if isinstance(step, program.Linear):
                weight, bias = weights[step.weight].to(device, ring), self.biases.get(at)
                self.layers[at] = Convolution(
                    step.geometry, weight, bias, circuit.widths[at], weight_bits=step.weight_bits
                )


class Walk:
    """The client has no `model`. `linear` gives a layer's material, by its position in the plan."""

    def __init__(
        self, circuit: Circuit, party: Party, model: Model | None, linear: Callable[[int], Drawn]
    ) -> None:
        self._circuit, self._party, self._model, self._linear_material = circuit, party, model, linear
        self._device = model.device if model else CPU

    def run(self, inputs: Sequence[Tensor]) -> Result | None:
        """The client's share of an input is the input, and the server's is zero. The client gets a result."""
        circuit, plan, enter = self._circuit, self._circuit.plan, self._party.links.enter
        values = {at: x.to(self._device, circuit.rings[at]).contiguous() for at, x in enumerate(inputs)}
        for at in range(len(inputs), len(plan.steps)):
            enter(at)
            y = self._evaluate(at, [values[source] for source in plan.steps[at].sources])
            shape = (len(inputs[0]), plan.steps[at].size)
            values[at] = placed(
                y if y.shape == shape else y.reshape(shape), ring=circuit.rings[at]
            ).contiguous()
            for finished in circuit.last_uses[at]:
                del values[finished]
        enter(END)
        shares = [values[at] for at in plan.outputs]
        return self._reveal(self._check(shares) if plan.checked else shares)

    def _evaluate(self, at: int, sources: list[Tensor]) -> Tensor:
        step, ring = self._circuit.plan.steps[at], self._circuit.rings[at]
        gadgets = self._circuit.of_step[at]
        match step:
            case program.Linear():
                return self._linear(at, placed(sources[0], ring=ring))
            case program.Add():
                bias = self._model.biases.get(at) if self._model else None
                return combine([placed(x, ring=ring) for x in sources], step.coefficients, bias)
            case program.Gather():
                return gather([x.to(ring) for x in sources], step.index.to(self._device))
            case program.Lookup():
                return self._call(gadgets[0], *sources).view(*sources[0].shape, -1).mT
            case program.Max():
                return self._largest(gather_terms(sources[0], step.index.to(self._device)), gadgets)
            case program.Argmax():
                return self._argmax(step, sources[0], gadgets)
        return self._call(gadgets[0], *sources)

    def _call(self, gadget: Gadget, *sources: Tensor) -> Tensor:
        return gadget(self._party, *(x.contiguous() for x in sources))

    def _linear(self, at: int, x: Tensor) -> Tensor:
        """Delphi's protocol: the server gets x - r, and the parties already share W r."""
        party, material, width = self._party, self._linear_material(at), self._circuit.widths[at]
        if not self._model:
            party.links.send(party.peer, pack_bits(x - material["mask"], width))
            return material["share"]
        message = party.links.exchange({}, {party.peer: packed_bytes(x.numel(), width)})[party.peer]
        masked = add_packed(x, placed(message, self._device), width)
        return self._model.layers[at](masked).add_(material["share"])

    def _largest(self, ways: Tensor, rounds: Sequence[Gadget]) -> Tensor:
        """Of [samples, ways, size]."""
        for relu in rounds:
            pairs = ways.shape[1] // 2
            a, b, bye = ways[:, :pairs], ways[:, pairs : 2 * pairs], ways[:, 2 * pairs :]
            ways = torch.cat([b + self._call(relu, a - b).view(b.shape), bye], 1)
        return ways

    def _argmax(self, step: program.Argmax, x: Tensor, gadgets: Sequence[Gadget]) -> Tensor:
        """Labels count down from the top, so the smallest wins a tie. A last window reads it, signed."""
        bits, one = step.bits, int(self._party.one)
        ring = ring_for(self._circuit.plan.steps[step.sources[0]].bits + bits + 1)
        values, top = gather_terms(x.to(ring), step.index.to(self._device)), (1 << bits) - 1
        winner = self._largest((values << bits) + one * (top - step.labels.to(self._device)), gadgets[:-1])
        return one * (top >> 1) - self._call(gadgets[-1], winner - one * (1 << bits - 1))

    def _check(self, outputs: list[Tensor]) -> list[Tensor]:
        """Shares of the outputs, zeroed where a sample has left its range, and of the bit that it has not.

        Each party hashes its own residues, under a key that the server draws once they are all fixed. The
        digests are compared in private.
        """
        party, samples = self._party, len(outputs[0])
        if party.one:
            party.links.send(party.peer, seed := fresh_seed())
        else:
            seed = party.links.receive(party.peer, (SEED_BYTES,), torch.uint8)
        key, digest = Generator(seed), torch.zeros(samples, dtype=torch.int64)
        for residues in party.residues:
            digest ^= aes.digest(residues.view(samples, -1).cpu(), key.round_keys, key.nonce())
        digits = digest.view(torch.uint8).view(samples, DIGEST_BITS // 8).to(self._device, torch.int32)
        equal_digits, all_equal, select = self._circuit.of_check
        equal = self._call(equal_digits, digits if party.one else -digits).view(digits.shape).sum(1)
        in_range = self._call(all_equal, equal)
        kept = self._call(select, in_range, torch.cat(outputs, 1))
        return [*kept.split([y.shape[1] for y in outputs], 1), in_range]

    def _reveal(self, shares: list[Tensor]) -> Result | None:
        """The server sends each share modulo its value's own bits: any more could say something else."""
        party, plan = self._party, self._circuit.plan
        steps = [plan.steps[at] for at in plan.outputs]
        pairs = list(zip(shares, [step.bits for step in steps] + [1] * plan.checked, strict=True))
        if party.one:
            party.links.send(
                party.peer, torch.cat([pack_bits(x.contiguous(), bits) for x, bits in pairs]).cpu()
            )
            return None
        lengths = [packed_bytes(x.numel(), bits) for x, bits in pairs]
        parts = party.links.receive(party.peer, (sum(lengths),), torch.uint8).split(lengths)
        lows = [step.low for step in steps] + [0] * plan.checked
        opened = [
            add_packed((x.long() - low).contiguous(), part, bits) + low
            for (x, bits), part, low in zip(pairs, parts, lows, strict=True)
        ]
        out_of_range = (
            opened.pop().view(-1) == 0 if plan.checked else torch.zeros(len(shares[0]), dtype=torch.bool)
        )
        return Result(opened, out_of_range)
