"""The module that `compile`, `load` and `connect` return."""

import math
import os
import reprlib
import warnings
from collections.abc import Callable, Sequence
from numbers import Integral
from pathlib import Path
from typing import Any, NoReturn, Protocol, Self

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from secinfer.backends.base import Backend
from secinfer.batches import Call, Parameters, count_samples, read_batches
from secinfer.display.progress import progress
from secinfer.errors import RangeError, SecinferError
from secinfer.frontend.signature import Signature
from secinfer.ops.locks import ProcessLock
from secinfer.plan.program import Plan, Result, Weights
from secinfer.plan.simulator import Simulator
from secinfer.quant.encoding import Encoding, name_samples
from secinfer.reports.disclosure import Hosting
from secinfer.reports.examination import Examination, examine
from secinfer.reports.report import Report, check_batch
from secinfer.runtime import Preparation, Run, Session
from secinfer.runtime.saved import folder as saved
from secinfer.runtime.tracebacks import forgetful


class Program(Protocol):
    """A model in integers, for one shape."""

    plan: Plan
    encoding: Encoding
    weights: Weights

    @property
    def simulator(self) -> Simulator: ...


class Shape(Protocol):
    @property
    def signature(self) -> Signature: ...


class Plans(Protocol):
    """Where a module's programs come from: the model itself, or a saved folder."""

    deferred: bool  # whether calibration follows the inputs
    owns_weights: bool

    @property
    def parameters(self) -> Parameters: ...

    @property
    def tolerance(self) -> float | None:
        """What it was compiled for, which a saved model does not record."""

    def match(self, call: Call, *, secure: bool) -> tuple[Signature, list[Tensor], Program | None]:
        """A call's signature, its [samples, size] inputs and, unless it has no sample, its program."""

    def latest(self) -> tuple[Shape, Program]: ...


class Parties(Protocol):
    """Who runs a module's programs: parties on this machine, or a cluster."""

    backend: Backend

    def run(self, plan: Plan, weights: Weights, inputs: Sequence[Tensor]) -> tuple[Result, Run]: ...

    def prepare(self, plan: Plan, weights: Weights, samples: int) -> Preparation: ...

    def close(self) -> None: ...


class SecureModule(nn.Module):
    """Takes the model's arguments and returns its results, computed by the protocol.

    It takes any batch size, and gives the model's structure, dtypes and device, with no gradient.
    `last_run` is the `Run` of the latest call that ran, or None before the first.
    """

    def __init__(self, plans: Plans, session: Parties, description: str) -> None:
        super().__init__()
        self._plans, self._session, self._description = plans, session, description
        self._lock, self._closed = ProcessLock(), False
        self.last_run: Run | None = None
        self.eval()

    @property
    def backend(self) -> Backend:
        """The protocol, with its options."""
        return self._session.backend

    @property
    def plans(self) -> Plans:
        """Where its programs come from, for tools that look inside it."""
        return self._plans

    __call__ = forgetful(nn.Module.__call__)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        with self._lock(), progress("Running"):
            self._require_open()
            return self._answer(Call(args, kwargs), secure=True)

    @forgetful
    def simulate(self, *args: Any, **kwargs: Any) -> Any:
        """The same integer arithmetic in the clear: the same bits and the same errors, much faster.

        Where the protocol rounds at random, this draws from the same law, repeatably for each `seed=`,
        which is 0 by default. If the model itself takes a `seed`, that keyword is the model's.
        """
        seed = kwargs.pop("seed") if "seed" in kwargs and not self._model_takes_seed() else 0
        if not isinstance(seed, Integral) or not 0 <= int(seed) < 1 << 63:
            raise ValueError(f"seed must be a whole number from 0 to 2^63 - 1, not {seed!r}.")
        self._require_weights("simulate")
        with self._lock(), progress("Simulating"):
            return self._answer(Call(args, kwargs), secure=False, seed=int(seed))

    @forgetful
    def report(self, data: Any = None, *, batch: int = 1) -> Report:
        """Accuracy, ranges and predicted cost, layer by layer. It simulates, and runs no protocol.

        Args:
            data: Inputs, with or without labels, in any form that `calibration` takes. It is read once.
                Without it, the report has only widths, costs and who learns what.
            batch: The number of samples in the call whose cost is predicted.
        """
        batch, seen = check_batch(batch), Examination(self._plans, self._lock())
        if data is not None:
            self._require_weights("A report on data, unlike report() with none,")
            examine(read_batches(data, self._plans.parameters), [seen], count_samples(data))
        return Report(seen, self.backend, self._description, self._hosting(), batch)

    @forgetful
    def prepare(self, samples: int) -> Preparation:
        """Do the input-independent phase now, for that many more samples.

        They have the shape last run, or else the one calibrated on. Later calls use up one prepared sample
        each, and do the offline work for any others themselves.
        """
        if not isinstance(samples, Integral) or isinstance(samples, bool) or samples < 1:
            raise ValueError(f"samples must be a positive whole number, not {reprlib.repr(samples)}.")
        with self._lock(), progress("Preparing"):
            self._require_open()
            _, program = self._plans.latest()
            return self._session.prepare(program.plan, program.weights, int(samples))

    @forgetful
    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the public plan, for the shape that `prepare` would use, and a file of weights for each role.

        Each save shares the weights afresh, and replaces any model in the folder, atomically.
        """
        if self._plans.deferred:
            raise SecinferError(
                "This module calibrates on its private inputs, which its public scales would give away, so "
                "it cannot be saved. Pass calibration= to secinfer.compile."
            )
        self._require_weights("save")
        shape, program = self.latest_plan()
        saved.save(
            Path(folder), self.backend, shape.signature, program.plan, program.encoding, program.weights
        )

    def public_plan(self) -> tuple[Signature, Plan]:
        """The calls and the plan that `prepare` would serve, which every party knows."""
        with self._lock():
            shape, program = self._plans.latest()
            return shape.signature, program.plan

    def latest_plan(self) -> tuple[Shape, Program]:
        """The plan that `prepare` would use, for taking a protocol's steps one at a time."""
        self._require_weights("Taking a protocol's steps")
        with self._lock():
            return self._plans.latest()

    def close(self) -> None:
        """Stop the parties, or leave the cluster. `simulate` still works afterwards.

        A `with` block, garbage collection and the interpreter's exit stop them too.
        """
        with self._lock():
            self._closed = True
            self._session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce_ex__(self, protocol: object) -> NoReturn:
        raise TypeError(
            "A compiled module owns running parties, so it cannot be copied or pickled. Compile again, or "
            "use its save and secinfer.load."
        )

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        """Refused, since it would save nothing. Within another module, it adds nothing to that one's."""
        if not (args or kwargs.get("prefix")):
            raise TypeError("A compiled module has no state_dict. Use its save and secinfer.load.")
        return super().state_dict(*args, **kwargs)

    def extra_repr(self) -> str:
        return self._description

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """`to` and `cuda` end here. Scripts call them on any model, so they are not refused."""
        if (target := fn(torch.empty(0)).device).type != "cpu":
            warnings.warn(
                f"Moving a compiled module to {target} changes nothing: its parties run on the device= that "
                "it was made with, and it takes inputs on any device.",
                stacklevel=3,
            )
        return self

    def _model_takes_seed(self) -> bool:
        """One with **kwargs may, unless the simulator has a use for a seed and calibration gave none."""
        parameters = self._plans.parameters
        if "seed" in parameters.keywords or not parameters.more_keywords:
            return "seed" in parameters.keywords
        if self._plans.deferred or not self.backend.rounds_at_random:
            return not self.backend.rounds_at_random
        arguments = self.public_plan()[0].arguments
        return "seed" in arguments.tree.unflatten(arguments.leaves)[1]

    def _hosting(self) -> Hosting:
        return "one machine" if isinstance(self._session, Session) else "cluster"

    def _require_open(self) -> None:
        if self._closed:
            raise SecinferError("This module has been closed. Compile, load or connect again.")

    def _require_weights(self, job: str) -> None:
        if not self._plans.owns_weights:
            raise SecinferError(
                f"{job} needs the weights, which this module does not hold. Use secinfer.load on a folder "
                "that has owner.safetensors."
            )

    def _answer(self, call: Call, *, secure: bool, seed: int = 0) -> Any:
        signature, inputs, program = self._plans.match(call, secure=secure)
        device = next(x.device for x in tree_leaves(tuple(call)) if isinstance(x, Tensor))
        if program is None:
            if secure:
                self.last_run = Run()
            nothing = [torch.empty(0, math.prod(slot.shape)) for slot in signature.results.slots]
            return signature.unflatten(nothing, device)

        integers = program.encoding.encode(inputs)
        if secure:
            result, self.last_run = self._session.run(program.plan, program.weights, integers)
        else:
            result = program.simulator(integers, seed)
        return deliver(result, program.encoding, signature, device)


def deliver(result: Result, encoding: Encoding, signature: Signature, device: torch.device | str) -> Any:
    """The model's result from the plan's, unless a range bit is set."""
    output = signature.unflatten(values := encoding.decode(result), device)
    if samples := result.out_of_range.nonzero().flatten().tolist():
        raise RangeError(
            f"An activation left its declared range in {name_samples(samples)}. This error's .output has "
            "the other samples' results. Calibrate on data like this, or raise headroom.",
            samples,
            output,
        )
    halves = [x for x, slot in zip(values, signature.results.slots, strict=True) if slot.dtype is torch.half]
    if halves and (samples := torch.cat(halves, 1).half().isinf().any(1).nonzero().flatten().tolist()):
        raise RangeError(
            f"A result in {name_samples(samples)} is beyond float16's largest value, 65,504. This error's "
            ".output has the other samples' results. Use float32 inputs and weights.",
            samples,
            output,
        )
    return output
