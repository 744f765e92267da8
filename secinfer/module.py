"""The module that `compile` returns."""

import os
import threading
from typing import Any, NoReturn, Self

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from secinfer.batches import Call
from secinfer.errors import RangeError, SecinferError
from secinfer.quant.quantized import name_samples
from secinfer.runtime import Run, Session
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
            if self._closed:
                raise SecinferError("This module has been closed. Call secinfer.compile again.")
            return self._answer(Call(args, kwargs), secure=True)

    def simulate(self, *args: Any, **kwargs: Any) -> Any:
        """The same integer arithmetic in the clear: the same bits and the same errors, much faster."""
        with self._lock():
            return self._answer(Call(args, kwargs), secure=False)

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
        integers = quantized.encode(inputs)
        if secure:
            result, self.last_run = self._session.run(quantized.plan, quantized.weights, integers)
        else:
            result = quantized.simulator(integers)
        output = signature.unflatten(quantized.decode(result), device)
        if samples := result.out_of_range.nonzero().flatten().tolist():
            raise RangeError(
                f"An activation left its declared range in {name_samples(samples)}. This error's .output has "
                "the other samples' results. Calibrate on data like this, or raise headroom.",
                samples,
                output,
            )
        return output
