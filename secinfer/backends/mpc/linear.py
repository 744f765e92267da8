"""The steps that need no message, with a server's shares of their weights, on one device."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from secinfer.backends.mpc.formats import Form, Format, public_share, summand
from secinfer.backends.mpc.setting import Setting
from secinfer.ops.ring import Convolution, combine, gather
from secinfer.plan.program import Add, Gather, Linear, MatrixProduct, Product
from secinfer.plan.simulator import multiply


class LinearSteps:
    """`weights` gives each weight in turn: itself if it is public, or else the party's FACTOR share."""

    def __init__(self, setting: Setting, party: int, weights: Iterator[Tensor], device: torch.device) -> None:
        self._steps, self._formats, self._party = setting.plan.steps, setting.formats, party
        self._public = setting.public_weights
        self._convolutions: dict[int, Convolution] = {}
        self._biases: dict[int, Tensor] = {}
        self._indices: dict[int, Tensor] = {}
        for at, (step, wanted) in enumerate(zip(self._steps, self._formats, strict=True)):
            held = {name: next(weights).to(device) for name in step.weight_shapes()}
            match step:
                case Linear():
                    bias = self._bias(held[step.bias], wanted) if step.bias else None
                    self._convolutions[at] = Convolution(
                        step.geometry,
                        held[step.weight],
                        bias,
                        wanted.product_bits,
                        weight_bits=step.norm_bits + 1 if self._public else 64,
                    )
                case Add() if step.bias:
                    self._biases[at] = self._bias(held[step.bias], wanted)
                case Gather():
                    self._indices[at] = step.index.to(device)

    def evaluate(self, at: int, sources: Sequence[Tensor]) -> Tensor:
        step = self._steps[at]
        if isinstance(step, Linear):
            return self._convolutions[at](sources[0])
        if isinstance(step, Product | MatrixProduct):
            left, right = (x.to(self._formats[at].ring) for x in sources)
            return multiply(step, left, right)
        terms = [
            self._as_form(x, self._formats[source].form, self._formats[at])
            for source, x in zip(step.sources, sources, strict=True)
        ]
        if isinstance(step, Add):
            return combine(terms, step.coefficients, self._biases.get(at))
        return gather(terms, self._indices[at])

    def _bias(self, held: Tensor, wanted: Format) -> Tensor:
        if self._public:
            return public_share(held, wanted.form, self._party)
        return self._as_form(held, Form.FACTOR, wanted)

    def _as_form(self, x: Tensor, form: Form, wanted: Format) -> Tensor:
        return (summand(x, form, self._party) if wanted.form is Form.SUM else x).to(wanted.ring)
