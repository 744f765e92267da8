"""Who supplies which elements of the model's arguments, and who gets the result."""

import hashlib
import math
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import msgspec
import torch
from torch import Tensor

from secinfer.backends.garbled.joint import Roles, Supply, wires_of
from secinfer.frontend.signature import Slot
from secinfer.runtime.cluster.config import Cluster, Mistake, Ownership
from secinfer.runtime.saved.model import PublicModel

_SLICE = r"\s*(-?\d{1,18})?\s*:\s*(-?\d{1,18})?\s*"
_SLICED = re.compile(rf"(?P<name>.*)\[(?P<slices>{_SLICE}(?:,{_SLICE})*)\]", re.ASCII)


class Part(NamedTuple):
    """A whole argument, or a box within one."""

    text: str
    argument: int  # among the plan's inputs
    slot: Slot  # of the tensor that its owner passes
    elements: Tensor  # where that tensor's elements stand in one sample of the argument


class Terms:
    """Parties take part only if `digest` shows that their cluster files say the same of the owners."""

    def __init__(self, cluster: Cluster, model: PublicModel) -> None:
        owners = dict(sorted(cluster.owners.items()))
        self.parts = divide(model, owners, cluster.mistake)
        supplies = {
            name: Supply(
                torch.cat([wires_of(model.plan, part.argument, part.elements) for part in parts]),
                owners[name].trusts_garbler,
            )
            for name, parts in self.parts.items()
            if parts
        }
        self.roles = Roles(supplies, next(name for name, owner in owners.items() if owner.result))
        digest = hashlib.sha256()
        for name, owner in owners.items():
            wires = supplies[name].wires.numpy().tobytes() if name in supplies else b""
            terms = name, cluster.certificates[name], wires, owner.trusts_garbler, owner.result
            digest.update(msgspec.msgpack.encode(terms))
        self.digest = digest.digest()


def divide(model: PublicModel, owners: Mapping[str, Ownership], mistake: Mistake) -> dict[str, list[Part]]:
    """Each owner's parts, which together must cover every element of every argument, once."""
    names, slots = model.argument_names, model.signature.arguments.slots
    holders = [torch.full((step.size,), -1, dtype=torch.int32) for step in model.plan.inputs]
    claims, parts = list[str](), {owner: list[Part]() for owner in owners}

    def show(argument: int, element: Tensor) -> str:
        slot = slots[argument]
        place = torch.unravel_index(element, slot.shape) if slot.shape and all(slot.shape) else ()
        axes = [":" if slot.batch and slot.batch.axis == at else str(int(x)) for at, x in enumerate(place)]
        return f"{names[argument]}[{', '.join(axes)}]" if axes else names[argument]

    for owner, text in ((owner, text) for owner, x in owners.items() for text in x.inputs):
        try:
            part = _read_part(text, model)
        except ValueError as error:
            raise mistake(f"owners.{owner}.inputs", f'has "{text}", but {error}') from None
        holder = holders[part.argument]
        if len(taken := part.elements[holder[part.elements] >= 0]):
            other, place = claims[int(holder[taken[0]])], show(part.argument, taken[0])
            raise mistake(f"owners.{owner}.inputs", f'has "{text}", which overlaps {other} at {place}')
        holder[part.elements] = len(claims)
        claims.append(f'{owner}\'s "{text}"')
        parts[owner].append(part)
    for argument, holder in enumerate(holders):
        if len(gap := (holder < 0).nonzero().flatten()):
            raise mistake(
                "owners",
                f"leave a gap: nobody supplies {len(gap)} of the {len(holder)} elements in a sample of "
                f"{names[argument]}, starting at {show(argument, gap[0])}",
            )
    return parts


def _read_part(text: str, model: PublicModel) -> Part:
    sliced, names = _SLICED.fullmatch(text.strip()), model.argument_names
    if (name := sliced["name"] if sliced else text.strip()) not in names:
        raise ValueError(
            f"the model's arguments are {', '.join(names)}. Give one of those names, alone or with a "
            f'start:stop for its first axes, like "{names[0]}[:, 0:2]"'
        )
    argument = names.index(name)
    slot, elements = model.signature.arguments.slots[argument], torch.arange(model.plan.inputs[argument].size)
    if not sliced:
        return Part(text, argument, slot, elements)
    cuts = sliced["slices"].split(",")
    if len(cuts) > len(slot.shape):
        raise ValueError(f"{name} has only {len(slot.shape)} axes")
    box = []
    for axis, (cut, length) in enumerate(zip(cuts, slot.shape, strict=False)):
        ends = [int(end) if end.strip() else None for end in cut.split(":")]
        if slot.batch and slot.batch.axis == axis and ends != [None, None]:
            raise ValueError(f'axis {axis} of {name} is the batch, and must be left whole, as ":"')
        if any(abs(end or 0) > length for end in ends):
            raise ValueError(f"axis {axis} of {name} has length {length}")
        box.append(slice(*ends))
    elements = elements[: math.prod(slot.shape)].view(slot.shape)[tuple(box)]
    if not elements.numel():
        raise ValueError("that slice is empty")
    return Part(text, argument, replace(slot, shape=tuple(elements.shape)), elements.flatten())
