"""`secinfer.load` and `secinfer.connect`: modules that run a saved model, here or on other hosts."""

import os
from collections.abc import Callable, Sequence
from functools import cached_property
from numbers import Integral
from pathlib import Path
from typing import Self

from torch import Tensor

from secinfer.backends.base import CLIENT
from secinfer.batches import Call, Parameters
from secinfer.frontend.signature import Signature
from secinfer.module import SecureModule
from secinfer.net.shaping import Network
from secinfer.ops.devices import DeviceName, find_devices
from secinfer.owners import OwnerModule
from secinfer.plan.program import Weights
from secinfer.plan.simulator import Simulator
from secinfer.runtime import Launch, Session
from secinfer.runtime.cluster.config import Cluster
from secinfer.runtime.cluster.owners.owner import Owner
from secinfer.runtime.cluster.remote import Remote
from secinfer.runtime.saved.folder import OWNER, SavedModel
from secinfer.runtime.saved.model import PublicModel


def load(
    folder: str | os.PathLike[str],
    *,
    device: DeviceName | Sequence[DeviceName] = "cpu",
    launch: Launch = "threads",
    network: Network | None = None,
) -> SecureModule:
    """Return a module that runs a saved model with every party on this machine, each from its own file.

    It takes the shapes that were saved, at any batch size. `simulate` and `save` work if the folder also has
    the owner's file. The options are `compile`'s.
    """
    saved = SavedModel(Path(folder))
    backend = saved.public.backend.on([str(found) for found in find_devices(device)])
    dealing = {role: saved.held(role) for role in (CLIENT, *backend.servers)}
    return SecureModule(
        _OnePlan(saved.public, saved.held(OWNER) if saved.has(OWNER) else None),
        Session(backend, launch, network, deal=lambda plan, weights: dict(dealing)),
        f"{str(folder)!r}, {backend}, device={device!r}, launch={launch!r}",
    )


def connect(
    cluster: str | os.PathLike[str],
    name: str = CLIENT,
    *,
    model: str | os.PathLike[str] | None = None,
    stock: int = 0,
    wait: float = 5.0,
    device: DeviceName = "cpu",
    progress: Callable[[int], object] | None = None,
) -> SecureModule:
    """Return a module like `compile`'s, whose servers are those of a cluster file.

    Args:
        cluster: The path of cluster.toml.
        name: Which of its clients or owners this is. An owner's calls take its own parts, and `job=`.
        model: A saved model's folder, in place of the cluster file's. Only a garbler needs one. Without it,
            the public plan comes from the servers.
        stock: How many prepared samples to keep on disk, refilled in the background.
        wait: For how many seconds to try again while a server is still starting.
        device: Where this client's own work runs.
        progress: Called with a number of samples whenever that many more are done.
    """
    if not isinstance(stock, Integral) or stock < 0:
        raise ValueError(f"stock must be a whole number from 0 up, not {stock!r}.")
    if not wait >= 0:
        raise ValueError(f"wait must be a number of seconds, not {wait!r}.")
    parties, (found,) = Cluster(Path(cluster)), find_devices([device])
    if name in parties.owners:
        if model or stock:
            raise ValueError(f"{name} is an owner, and so has no use for a model's folder or for a stock.")
        owner = Owner(parties, name, wait, progress)
        return OwnerModule(_OnePlan(owner.model, None), owner, f"{str(cluster)!r}, {name!r}")
    folder = parties.model if model is None else Path(model)
    remote = Remote(parties, name, folder, device=str(found), stock=int(stock), wait=wait, progress=progress)
    return SecureModule(_OnePlan(remote.model, None), remote, f"{str(cluster)!r}, {name!r}, {remote.backend}")


class _OnePlan:
    """A saved model's plan, which cannot be made again for another shape."""

    deferred = False
    tolerance = None

    def __init__(self, model: PublicModel, weights: Weights | None) -> None:
        self.signature, self.plan, self.encoding = model.signature, model.plan, model.encoding
        self.weights, self.owns_weights = weights or {}, weights is not None
        self._reader, arguments = model.reader, model.signature.arguments
        self.parameters = Parameters.of_call(*arguments.tree.unflatten(arguments.leaves))

    @cached_property
    def simulator(self) -> Simulator:
        return Simulator(self.plan, self.weights)

    def match(self, call: Call, *, secure: bool) -> tuple[Signature, list[Tensor], Self | None]:
        inputs = self._reader.flatten(*call)
        return self.signature, inputs, self if len(inputs[0]) else None

    def latest(self) -> tuple[Self, Self]:
        return self, self
