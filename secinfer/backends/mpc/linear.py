"""The steps that need no message, with a server's shares of their weights, on one device."""

from collections.abc import Sequence

import torch
from torch import Tensor

from secinfer.backends.mpc.formats import Form, Format
from secinfer.backends.mpc.trio.party import summand
from secinfer.ops.ring import Convolution, combine, gather
from secinfer.plan.program import Add, Gather, Linear, Plan, Weights


class LinearSteps:
    def __init__(self, plan: Plan, formats: Sequence[Format], name: str, device: torch.device) -> None:
        self._steps, self._formats, self._name, self._device = plan.steps, formats, name, device
        self._convolutions: dict[int, Convolution] = {}
        self._biases: dict[int, Tensor] = {}
        self._indices: dict[int, Tensor] = {}

    def install(self, at: int, shares: Weights) -> None:
        """Keep what one step needs, given the shares of its weights."""
        step, wanted = self._steps[at], self._formats[at]
        weights = {name: share.to(self._device) for name, share in shares.items()}
        match step:
            case Linear():
                bias = summand(weights[step.bias], Form.FACTOR, self._name) if step.bias else None
                self._convolutions[at] = Convolution(
                    step.geometry, weights[step.weight], bias, wanted.product_bits
                )
            case Add() if step.bias:
                self._biases[at] = self._as_form(weights[step.bias], Form.FACTOR, wanted)
            case Gather():
                self._indices[at] = step.index.to(self._device)

    def evaluate(self, at: int, sources: Sequence[Tensor]) -> Tensor:
        step = self._steps[at]
        if isinstance(step, Linear):
            return self._convolutions[at](sources[0])
        terms = [
            self._as_form(x, self._formats[source].form, self._formats[at])
            for source, x in zip(step.sources, sources, strict=True)
        ]
        if isinstance(step, Add):
            return combine(terms, step.coefficients, self._biases.get(at))
        return gather(terms, self._indices[at])

    def _as_form(self, x: Tensor, form: Form, wanted: Format) -> Tensor:
        return (summand(x, form, self._name) if wanted.form is Form.SUM else x).to(wanted.ring)
