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
from secinfer.backends.tabula.gadgets.base import Gadget, Party, placed
from secinfer.backends.tabula.supply import SERVER, Supply
from secinfer.backends.tabula.walk import Model, Walk
from secinfer.net.links import Links
from secinfer.plan.program import Result


class _Side:
    """A sample's material is named "layer.POSITION/FIELD" or "gadget.NUMBER/FIELD"."""

    def __init__(self, circuit: Circuit, links: Links, supply: Supply, model: Model | None = None) -> None:
        self._circuit, self._links, self._supply, self._model = circuit, links, supply, model
        self._names = {gadget: f"gadget.{number}" for number, gadget in enumerate(circuit.gadgets)}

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
            fields = defaultdict[str, list[str]](list)
            for key in prepared[0]:
                fields[key.partition("/")[0]].append(key)

            def join(owner: str) -> Material:
                parts = {key.partition("/")[2]: [own[key] for own in prepared] for key in fields[owner]}
                return {name: torch.cat(each) if samples > 1 else each[0] for name, each in parts.items()}

            self._links.sweep(samples)
            return self._walk(
                inputs, lambda at: join(f"layer.{at}"), lambda gadget: join(self._names[gadget])
            )
        self._links.sweep(samples / 2)
        with self._offline():
            layers = self._supply.linear(samples)
        self._links.sweep(samples / 2)
        return self._walk(inputs, layers.pop, partial(self._stream, samples))

    def _walk(
        self, inputs: Sequence[Tensor], linear: Callable[[int], Material], draw: Callable[[Gadget], Material]
    ) -> Result | None:
        model = self._model

        def on_device(gadget: Gadget) -> Material:
            material = draw(gadget)
            return {name: placed(x, model.device) for name, x in material.items()} if model else material

        party = Party(self._links, CLIENT if model else SERVER, bool(model), on_device)
        return Walk(self._circuit, party, model, linear).run(inputs)

    def _stream(self, samples: int, gadget: Gadget) -> Material:
        with self._offline():
            return self._supply.gadget(gadget, samples)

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
