"""The steps that need no message, with a server's shares of their weights, on one device."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TypeAlias

import torch
from torch import Tensor

from secinfer.backends.mpc.formats import Form, Format, conversion, is_local, public_share
from secinfer.backends.mpc.setting import Setting
from secinfer.ops.heap import trim_heap
from secinfer.ops.ring import Convolution, combine, gather
from secinfer.plan.program import Add, Gather, Linear, MatrixProduct, Product, Step, Weights
from secinfer.plan.simulator import multiply

Map: TypeAlias = Callable[[Sequence[Tensor]], Tensor]

_TRIMMED_BYTES = 1 << 20


class LinearSteps:
    """`weights` gives each weight in turn: itself if it is public, or else the party's FACTOR share."""

    def __init__(self, setting: Setting, party: int, weights: Iterator[Tensor], device: torch.device) -> None:
        self._formats, self._party, self._device = setting.formats, party, device
        self._public = setting.public_weights
        summed = setting.protocol.verified and not self._public
        self._maps: dict[int, tuple[torch.dtype, Map]] = {}
        for at, (step, wanted) in enumerate(zip(setting.plan.steps, self._formats, strict=True)):
            held = {name: next(weights).to(device) for name in step.weight_shapes()}
            if is_local(step):
                self._maps[at] = wanted.ring, self._map(step, held, wanted)
            if summed and any(weight.nbytes >= _TRIMMED_BYTES for weight in held.values()):
                trim_heap()  # or the summands' gaps would come to more than the weights

    def evaluate(self, at: int, sources: Sequence[Tensor]) -> Tensor:
        ring, apply = self._maps[at]
        return apply([x if x.dtype is ring else x.to(ring) for x in sources])

    def _map(self, step: Step, held: Weights, wanted: Format) -> Map:
        factors = [conversion(self._formats[at].form, wanted.form, self._party) for at in step.sources]
        match step:
            case Linear():
                layer = Convolution(
                    step.geometry,
                    held[step.weight],
                    self._bias(held[step.bias], wanted) if step.bias else None,
                    wanted.product_bits,
                    weight_bits=step.norm_bits + 1 if self._public else 64,
                )
                return lambda sources: layer(*sources)
            case Add():
                coefficients = [a * b for a, b in zip(step.coefficients, factors, strict=True)]
                bias = self._bias(held[step.bias], wanted) if step.bias else None
                return partial(combine, coefficients=coefficients, bias=bias)
            case Gather():
                return partial(_gather, factors, step.index.to(self._device))
        assert isinstance(step, Product | MatrixProduct)
        return lambda sources: multiply(step, *sources)

    def _bias(self, held: Tensor, wanted: Format) -> Tensor:
        if self._public:
            return public_share(held, wanted.form, self._party)
        return held * conversion(Form.FACTOR, wanted.form, self._party)


def _gather(factors: Sequence[int], index: Tensor, sources: Sequence[Tensor]) -> Tensor:
    return gather([x if k == 1 else x * k for x, k in zip(sources, factors, strict=True)], index)
