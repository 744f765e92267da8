"""The module that `compile` returns."""

import os
import threading
from numbers import Integral
from typing import Any, NoReturn, Self

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from secinfer.batches import Call
from secinfer.errors import RangeError, SecinferError
from secinfer.frontend import Traced
from secinfer.frontend.signature import Signature
from secinfer.plan.program import Result
from secinfer.quant.encoding import Encoding, name_samples
from secinfer.quant.quantized import Quantized
from secinfer.runtime import Cost, Run, Session
from secinfer.specializer import Specializer


class SecureModule(nn.Module):
    """Takes the model's arguments and returns its results, computed by the protocol.

    `last_run` holds the offline and online cost of the latest call that ran, or None before the first.
    """

    def __init__(self, specializer: Specializer, session: Session, description: str) -> None:
        super().__init__()
        self._specializer, self._session, self._description = specializer, session, description
        # By process, since a lock's holder does not come through a fork.
        self._locks: dict[int, threading.Lock] = {}
        self._closed = False
        self.last_run: Run | None = None
        self.eval()

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        with self._lock():
            self._require_open()
            return self._answer(Call(args, kwargs), secure=True)

    def simulate(self, *args: Any, **kwargs: Any) -> Any:
        """The same integer arithmetic in the clear: the same bits and the same errors, much faster."""
        with self._lock():
            return self._answer(Call(args, kwargs), secure=False)

    def prepare(self, samples: int) -> Cost:
        """Do the input-independent phase now, for that many more samples.

        They have the shape last run, or else the one calibrated on. Later calls use up one prepared sample
        each, and do the offline work for any others themselves.
        """
        if not isinstance(samples, Integral) or isinstance(samples, bool) or samples < 1:
            raise ValueError(f"samples must be a positive whole number, not {samples!r}.")
        with self._lock():
            self._require_open()
            _, quantized = self._specializer.latest()
            return self._session.prepare(quantized.plan, quantized.weights, int(samples))

    def latest_plan(self) -> tuple[Traced, Quantized]:
        """The plan that `prepare` would use, for taking a protocol's steps one at a time."""
        with self._lock():
            return self._specializer.latest()

    def close(self) -> None:
        """Stop the parties. `simulate` still works afterwards."""
        with self._lock():
            self._closed = True
            self._session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce_ex__(self, protocol: object) -> NoReturn:
        raise TypeError(
            "A compiled module owns running parties, so it cannot be copied or pickled. Compile again."
        )

    def extra_repr(self) -> str:
        return self._description

    def _lock(self) -> threading.Lock:
        return self._locks.setdefault(os.getpid(), threading.Lock())

    def _require_open(self) -> None:
        if self._closed:
            raise SecinferError("This module has been closed. Call secinfer.compile again.")

    def _answer(self, call: Call, *, secure: bool) -> Any:
        shape = self._specializer.find(call)
        graph, signature = shape.traced.graph, shape.traced.signature
        inputs = signature.flatten(*call)
        device = next(x.device for x in tree_leaves(tuple(call)) if isinstance(x, Tensor))
        if not len(inputs[0]):
            if secure:
                self.last_run = Run()
            return signature.unflatten([torch.empty(0, graph.nodes[at].size) for at in graph.outputs], device)

        quantized = self._specializer.quantized(shape, inputs)
        integers = quantized.encoding.encode(inputs)
        if secure:
            result, self.last_run = self._session.run(quantized.plan, quantized.weights, integers)
            self._specializer.current = shape
        else:
            result = quantized.simulator(integers)
        return deliver(result, quantized.encoding, signature, device)


def deliver(result: Result, encoding: Encoding, signature: Signature, device: torch.device | str) -> Any:
    """The model's result from the plan's, unless a range bit is set."""
    output = signature.unflatten(encoding.decode(result), device)
    if samples := result.out_of_range.nonzero().flatten().tolist():
        raise RangeError(
            f"An activation left its declared range in {name_samples(samples)}. This error's .output has "
            "the other samples' results. Calibrate on data like this, or raise headroom.",
            samples,
            output,
        )
    return output
