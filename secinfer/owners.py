"""The module that `secinfer.connect` returns to an owner of part of the input, or of the result."""

from dataclasses import replace
from numbers import Integral
from typing import Any, NoReturn

from torch import Tensor
from torch.utils._pytree import tree_structure

from secinfer.batches import Call
from secinfer.errors import SecinferError
from secinfer.frontend.signature import Signature, Structure
from secinfer.module import Plans, SecureModule, deliver
from secinfer.quant.encoding import Encoding
from secinfer.reports.disclosure import Hosting
from secinfer.runtime.cluster.notes import MOST_JOB_SAMPLES
from secinfer.runtime.cluster.owners.owner import Owner
from secinfer.runtime.saved.calls import Reader


class OwnerModule(SecureModule):
    """Call it with this owner's parts, in the cluster file's order, and with `job=`.

    The call meets the other owners' calls that name the same job. It returns the model's result to the
    result's owner, and None to the others. If no part has a batch axis, `samples=` says how many they serve.
    """

    def __init__(self, plans: Plans, owner: Owner, description: str) -> None:
        super().__init__(plans, _NoSession(owner), description)
        self._owner, model = owner, owner.model
        slots = tuple(part.slot for part in owner.parts)
        self.arguments = Structure(tree_structure(((0,) * len(slots), {})), slots)
        self.argument_names = [part.text for part in owner.parts]
        excluded = model.signature.excluded if any(slot.batch for slot in slots) else frozenset()
        self._signature = Signature(self.arguments, model.signature.results, excluded)
        inputs = [model.encoding.inputs[part.argument] for part in owner.parts]
        self._encoding = Encoding(
            [
                (replace(step, where=part.text), unit, declared)
                for part, (step, unit, declared) in zip(owner.parts, inputs, strict=True)
            ],
            model.encoding.output_units,
        )

    def _hosting(self) -> Hosting:
        return "separate owners"

    def _answer(self, call: Call, *, secure: bool, seed: int = 0) -> Any:
        args, kwargs, owner = call.args, dict(call.kwargs), self._owner
        if not (isinstance(job := kwargs.pop("job", None), str) and job):
            raise ValueError(
                "An owner's call needs job=, a name that all the owners give to this batch, so that parts "
                "of different batches are never put together."
            )
        # Each sample is a query on this owner's part, so the other owners alone may not say how many.
        repeated = owner.parts and owner.model.signature.batched and not self._signature.batched
        samples = kwargs.pop("samples", 1) if repeated else 1
        if not self._signature.matches(args, kwargs):
            texts = " and ".join(part.text for part in owner.parts)
            wanted = f"{texts}, by position, as {Reader.of(self._signature)}" if texts else "no input"
            given = [f"{x.dtype} {[*x.shape]}" if isinstance(x, Tensor) else type(x).__name__ for x in args]
            raise ValueError(
                f"{owner.name} supplies {wanted}. The call has ({', '.join([*given, *kwargs])})."
            )
        rows = self._signature.flatten(args, kwargs)
        samples = len(rows[0]) if self._signature.batched else samples
        if not (isinstance(samples, Integral) and 1 <= int(samples) <= MOST_JOB_SAMPLES):
            raise ValueError(f"A job has from 1 to {MOST_JOB_SAMPLES:,} samples, not {samples!r}.")
        integers = [x.expand(int(samples), -1) for x in self._encoding.encode(rows)]
        result, self.last_run = owner.take_part(job, integers)
        device = args[0].device if args else "cpu"
        return deliver(result, self._encoding, self._signature, device) if result else None


class _NoSession:
    """An owner has no connection between its jobs, and no material."""

    def __init__(self, owner: Owner) -> None:
        self.backend = owner.model.backend

    def prepare(self, *_: object, **__: object) -> NoReturn:
        raise SecinferError(
            "Only the garbler can prepare circuits or run one alone. On its host, run "
            "`secinfer prepare CLUSTER --as garbler --samples N`."
        )

    run = prepare

    def close(self) -> None:
        pass
