"""The client and the server: each walks the plan on material that was prepared, or is made on the way."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor

from secinfer.backends.base import CLIENT, Client, Material, Server
from secinfer.backends.tabula.circuit import Circuit
from secinfer.backends.tabula.gadgets.base import Drawn, Gadget, Party
from secinfer.backends.tabula.supply import SERVER, Supply
from secinfer.backends.tabula.walk import Model, Walk
from secinfer.net.links import Links
from secinfer.ops.devices import CPU
from secinfer.plan.program import Result


class _Side:
    """A sample's material is named "layer.POSITION/FIELD" or "gadget.NUMBER/FIELD"."""

    def __init__(self, circuit: Circuit, links: Links, supply: Supply, model: Model | None = None) -> None:
        self._circuit, self._links, self._supply, self._model = circuit, links, supply, model
        self._names = {gadget: f"gadget.{number}" for number, gadget in enumerate(circuit.gadgets)}
        self._device = model.device if model else CPU

    @torch.inference_mode()
    def prepare(self, samples: int) -> list[Material]:
        return [material for piece in self._circuit.pieces(samples) for material in self._prepare(piece)]

    def _prepare(self, samples: int) -> list[Material]:
        prepared: list[Material] = [{} for _ in range(samples)]

        def keep(owner: str, material: Material) -> None:
            for name, whole in material.items():
                for own, part in zip(prepared, whole.tensor_split(samples), strict=True):
                    own[f"{owner}/{name}"] = part.clone() if samples > 1 else part

        self._links.sweep(samples / 2)
        for at, material in self._supply.linear(samples).items():
            keep(f"layer.{at}", material)
        self._links.sweep(samples / 2)
        for gadget, name in self._names.items():
            self._links.enter(self._circuit.step_of[gadget])
            keep(name, self._supply.gadget(gadget, samples))
        return prepared

    @torch.inference_mode()
    def _run(self, inputs: Sequence[Tensor], prepared: Sequence[Material]) -> Result | None:
        samples = len(inputs[0])
        if prepared:
            pieces = defaultdict[str, dict[str, list[Tensor]]](dict)
            for key in prepared[0]:
                owner, name = key.split("/")
                pieces[owner][name] = [own[key] for own in prepared]
            self._links.sweep(samples)
            return self._walk(
                inputs,
                lambda at: Drawn(pieces[f"layer.{at}"], self._device),
                lambda gadget: Drawn(pieces[self._names[gadget]], self._device),
            )
        self._links.sweep(samples / 2)
        with self._offline():
            layers = self._supply.linear(samples)
        self._links.sweep(samples / 2)
        return self._walk(inputs, lambda at: self._whole(layers.pop(at)), partial(self._stream, samples))

    def _walk(
        self, inputs: Sequence[Tensor], linear: Callable[[int], Drawn], draw: Callable[[Gadget], Drawn]
    ) -> Result | None:
        party = Party(self._links, CLIENT if self._model else SERVER, bool(self._model), draw)
        return Walk(self._circuit, party, self._model, linear).run(inputs)

    def _stream(self, samples: int, gadget: Gadget) -> Drawn:
        with self._offline():
            return self._whole(self._supply.gadget(gadget, samples))

    def _whole(self, material: Material) -> Drawn:
        return Drawn({name: [x] for name, x in material.items()}, self._device)

    @contextmanager
    def _offline(self) -> Iterator[None]:
        """Count the work as offline time too, and not only the waiting."""
        meter = self._links.meter
        waited, began = meter.offline_wait, time.perf_counter()
        yield
        meter.offline_wait = waited + time.perf_counter() - began


class TabulaClient(_Side, Client):
    def infer(self, inputs: Sequence[Tensor], prepared: Sequence[Material]) -> Result:
        result = self._run(inputs, prepared)
        assert result is not None, "the client gets the result"
        return result


class TabulaServer(_Side, Server):
    def infer(self, samples: int, prepared: Sequence[Material]) -> None:
        inputs = self._circuit.plan.inputs
        self._run([torch.zeros(samples, step.size, dtype=torch.int32) for step in inputs], prepared)
