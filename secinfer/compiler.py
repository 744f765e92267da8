"""`secinfer.compile`: checks its arguments, and puts the layers together."""

from __future__ import annotations  # so that `help` shows the types as they are written

import copy
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import torch
from torch import nn
from torch.export import ExportedProgram
from torch.export.passes import move_to_device_pass

from secinfer.backends import BACKENDS
from secinfer.backends.base import Backend
from secinfer.batches import read_batches
from secinfer.display.progress import progress
from secinfer.frontend.onnx import read_onnx
from secinfer.module import SecureModule
from secinfer.net.shaping import Network
from secinfer.ops.devices import DeviceName, find_devices
from secinfer.quant.lower import Target
from secinfer.quant.ranges import Range
from secinfer.quant.schemes import Quantization, ScaleQuant
from secinfer.runtime import Session
from secinfer.runtime.interrupts import whole_imports
from secinfer.runtime.tracebacks import forgetful
from secinfer.specializer import Specializer

_MOST_HEADROOM = 32


@forgetful
@progress("Compiling")
@whole_imports()
def compile(
    model: nn.Module | ExportedProgram | str | os.PathLike[str],
    calibration: Any = None,
    *,
    backend: str | Backend = "trio",
    quant: Quantization | None = None,
    tolerance: float = 0.02,
    input_range: Range | Sequence[Range] | None = None,
    headroom: int = 2,
    output: Literal["values", "argmax"] = "values",
    device: DeviceName | Sequence[DeviceName] = "cpu",
    launch: Literal["threads", "processes"] = "threads",
    network: Network | None = None,
) -> SecureModule:
    """Return a module that runs `model` under secure computation, with every party on this machine.

    Args:
        model: A module in eval mode or an exported program, which is copied, or the path of an ONNX file.
        calibration: Typical inputs: a tensor or an array, a tuple or dict of those, a Dataset, or an
            iterable of batches such as a DataLoader. Labels are left out.
            Without it, calls calibrate on their own inputs, which is only for trying things out.
        backend: "trio", "quad", "garbled" or "tabula", or an object such as `Trio(...)` that sets options.
        quant: `ScaleQuant()`, which is the default, or `SimpleQuant()`.
        tolerance: The L2 error allowed on the calibration data, relative to the outputs' spread.
        input_range: The (low, high) of all inputs, or a list with one for each, in the order of the first
            call. It replaces the calibrated range.
        headroom: Spare bits above each calibrated range.
        output: "argmax" reveals only the position of the largest value along each output's last axis.
        device: Where linear layers run: "cpu", "cuda", or a list of devices that share the mini-batches.
        launch: "processes" gives each party a process of its own, linked by TLS on loopback.
            Scripts need no `__main__` guard.
        network: A `Network` that the links are slowed to match. Automatic choices take it into account.

    Raises:
        UnsupportedModelError: The model does something that cannot run securely, or is in train mode.
        PrecisionError: No plan meets `tolerance`.
    """
    if not isinstance(model, nn.Module | ExportedProgram | str | os.PathLike):
        raise TypeError(
            f"model must be an nn.Module, an ExportedProgram or a path, not {type(model).__name__}."
        )
    backend = find_backend(backend)
    _refuse_class("quant", quant)
    quant = ScaleQuant() if quant is None else quant
    if not isinstance(quant, Quantization):
        raise TypeError(f"quant must be ScaleQuant(...) or SimpleQuant(...), not {quant!r}.")
    if not 0 < tolerance < math.inf:
        raise ValueError(f"tolerance must be a positive number, not {tolerance!r}.")
    if not (isinstance(headroom, int) and 0 <= headroom <= _MOST_HEADROOM):
        raise ValueError(f"headroom must be a whole number from 0 to {_MOST_HEADROOM}, not {headroom!r}.")
    _one_of("output", output, ["values", "argmax"])
    _one_of("launch", launch, ["threads", "processes"])
    if network is not None:
        if not isinstance(network, Network):
            raise TypeError(f"network must be secinfer.Network(rtt_ms=..., mbit=...), not {network!r}.")
        backend = backend.over(network)
    devices = [str(found) for found in find_devices(device)]

    model = read_onnx(Path(model)) if isinstance(model, str | os.PathLike) else _snapshot(model)
    session = Session(backend.on(devices), launch, network)
    specializer = Specializer(
        model,
        argmax=output == "argmax",
        quant=quant,
        headroom=headroom,
        input_ranges=() if input_range is None else _read_ranges(input_range),
        target=Target(
            tolerance,
            backend.cheap_bits,
            backend.widest,
            backend.direct_bits,
            backend.rounds_at_random,
            backend.short_index,
        ),
        discard=session.drop,
    )
    if calibration is not None:
        batches = read_batches(calibration, specializer.parameters)
        specializer.calibrate(specializer.survey(batch.call for batch in batches))
    return SecureModule(
        specializer,
        session,
        f"{type(model).__name__}, {backend}, {quant}, device={device!r}, launch={launch!r}"
        + (f", {network}" if network else ""),
    )


def find_backend(backend: str | Backend) -> Backend:
    _refuse_class("backend", backend)
    return (
        backend if isinstance(backend, Backend) else BACKENDS[_one_of("backend", backend, list(BACKENDS))]()
    )


def _refuse_class(name: str, given: object) -> None:
    if isinstance(given, type):
        raise TypeError(f"{name} needs an object, not its class: write {name}={given.__name__}().")


def _one_of(name: str, value: str, choices: list[str]) -> str:
    if value not in choices:
        raise ValueError(f"{name} must be {' or '.join(map(repr, choices))}, not {value!r}.")
    return value


def _read_ranges(given: Range | Sequence[Range]) -> tuple[Range, ...]:
    ends = torch.atleast_2d(torch.as_tensor(given, dtype=torch.float64))
    if ends.shape[1:] != (2,) or not ends.isfinite().all() or (ends[:, 0] >= ends[:, 1]).any():
        raise ValueError(
            f"input_range must be (low, high) with low below high, or a list of those, not {given!r}."
        )
    return tuple((low, high) for low, high in ends.tolist())


@torch.inference_mode(False)
def _snapshot(model: nn.Module | ExportedProgram) -> nn.Module | ExportedProgram:
    """A copy on the CPU, where tracing and calibration run."""
    duplicate = copy.deepcopy(model)
    if isinstance(duplicate, ExportedProgram):
        # The copy's graph renames an argument called `input`, and the pass wants its signature to agree.
        nodes = duplicate.graph.find_nodes(op="placeholder")
        for spec, node in zip(duplicate.graph_signature.input_specs, nodes, strict=True):
            spec.arg.name = node.name
        return move_to_device_pass(duplicate, "cpu")
    for attributes in map(vars, duplicate.modules()):  # `cpu` moves only parameters and buffers
        attributes |= {name: x.cpu() for name, x in attributes.items() if isinstance(x, torch.Tensor)}
    return duplicate.cpu()
