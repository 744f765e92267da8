"""The public part of a saved model: all that a party needs besides its own weights."""

import hashlib
import json
import math
import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Annotated, Any, TypeAlias

import msgspec
from msgspec import Meta, Struct

from secinfer.backends import BACKENDS
from secinfer.backends.base import Backend
from secinfer.errors import FormatError
from secinfer.frontend.signature import Signature, Slot
from secinfer.plan import codec
from secinfer.plan.program import Input, Plan, Step
from secinfer.quant.encoding import Encoding
from secinfer.runtime.saved.calls import Reader, SavedSignature

FORMAT = 1
LONGEST_MANIFEST = 1 << 24  # bytes

_Finite: TypeAlias = Annotated[float, Meta(ge=-sys.float_info.max, le=sys.float_info.max)]


class _Input(Struct, forbid_unknown_fields=True):
    unit: Annotated[float, Meta(gt=0, le=sys.float_info.max)]
    range: tuple[_Finite, _Finite]


class _Manifest(Struct, forbid_unknown_fields=True):
    backend: str
    options: dict[str, Any]
    signature: SavedSignature
    inputs: list[_Input]
    output_units: list[_Finite]
    plan: str  # SHA-256, like the next
    roles: dict[str, str]  # of each that holds anything


class PublicModel:
    """`digest` covers the manifest, and through it every file. No two saves have the same."""

    def __init__(self, manifest: bytes, plan: bytes) -> None:
        """Raises FormatError for anything but what `encode` made."""
        self.manifest_bytes, self.plan_bytes = manifest, plan
        self.digest, content = read_manifest(manifest)
        self.plan_digest, self.roles = content.plan, content.roles
        if hashlib.sha256(plan).hexdigest() != content.plan:
            raise FormatError("its plan is truncated or altered, or comes from another save")
        if content.backend not in BACKENDS:
            raise FormatError(f"it needs the backend {content.backend!r}, which this secinfer does not have")
        self.plan = codec.decode(plan)
        try:
            self.backend = BACKENDS[content.backend](**content.options).on(["cpu"])
            self.signature = content.signature.restore()
            self.reader = Reader.of(self.signature)
            _require_fit(self.signature.arguments.slots, self.plan.inputs)
            _require_fit(self.signature.results.slots, [self.plan.steps[at] for at in self.plan.outputs])
            inputs = zip(self.plan.inputs, content.inputs, strict=True)
            outputs = zip(content.output_units, self.plan.outputs, strict=True)
            self.encoding = Encoding(
                [(step, x.unit, x.range) for step, x in inputs], [unit for unit, _ in outputs]
            )
        except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
            raise FormatError(f"its manifest does not fit its backend or its plan: {error!r}") from error

    @property
    def argument_names(self) -> list[str]:
        return [argument_name(step) for step in self.plan.inputs]


def _require_fit(slots: Sequence[Slot], steps: Sequence[Step]) -> None:
    for slot, step in zip(slots, steps, strict=True):
        if max(1, math.prod(slot.shape)) != step.size:  # an empty tensor has a step of one element
            raise ValueError(f"a tensor of shape {slot.shape} stands for {step.size} elements")


def argument_name(step: Input) -> str:
    return step.where.removeprefix("argument ").strip("'")


def encode(
    backend: Backend, signature: Signature, plan: Plan, encoding: Encoding, roles: Mapping[str, str]
) -> tuple[bytes, bytes]:
    """The manifest and the plan. `roles` has the digest of each role's file."""
    plan_bytes = codec.encode(plan)
    content = _Manifest(
        backend.name,
        asdict(backend),  # type: ignore[call-overload]  # every backend is a dataclass
        SavedSignature.of(signature),
        [
            _Input(unit, ends)
            for (_, unit, _), ends in zip(encoding.inputs, encoding.public_ranges(), strict=True)
        ],
        list(encoding.output_units),
        hashlib.sha256(plan_bytes).hexdigest(),
        dict(roles),
    )
    return _seal(msgspec.to_builtins(content))[1], plan_bytes


def read_manifest(manifest: bytes) -> tuple[str, _Manifest]:
    """Its digest and its content."""
    try:
        document = json.loads(manifest)
        if document["format"] != FORMAT:
            raise FormatError(
                f"it has format {document['format']!r}, and this secinfer reads format {FORMAT}"
            )
        digest, sealed = _seal(document["model"])
        if sealed != manifest:
            raise FormatError("its manifest has been altered")
        return digest, msgspec.convert(document["model"], _Manifest)
    except (KeyError, TypeError, ValueError, RecursionError, msgspec.ValidationError) as error:
        raise FormatError(f"its manifest is truncated or altered: {error}") from error


def _seal(content: Any) -> tuple[str, bytes]:
    """The digest, and the one text that says it. It is one line, which no change of line ends can touch."""
    digest = hashlib.sha256(json.dumps([FORMAT, content]).encode()).hexdigest()
    return digest, json.dumps({"format": FORMAT, "digest": digest, "model": content}).encode()
