"""`secinfer compile` and `secinfer info`."""

import json
import os
import platform
import ssl
import zipfile
from pathlib import Path
from typing import Annotated, Any

import torch
import typer
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind
from torch.utils._pytree import tree_flatten

import secinfer
from secinfer.backends import BACKENDS
from secinfer.backends.base import Backend
from secinfer.cli.arrays import read_calls
from secinfer.display.progress import progress
from secinfer.errors import FormatError, ResourceError
from secinfer.frontend.declared import DeclaredModel
from secinfer.frontend.onnx import read_onnx
from secinfer.frontend.signature import BatchAxis, Slot, Structure
from secinfer.ops.devices import find_devices
from secinfer.ops.library import instruction_sets
from secinfer.runtime.cluster.notes import VERSION
from secinfer.runtime.saved.folder import MANIFEST, OWNER, PLAN, SavedModel
from secinfer.runtime.saved.model import FORMAT

BackendName = Annotated[str, typer.Option(metavar="NAME", help=f"One of {', '.join(BACKENDS)}.")]
BackendOptions = Annotated[
    list[str] | None,
    typer.Option("--option", metavar="KEY=VALUE", help="An option of the backend, such as adder=ripple."),
]


def compile(
    model: Annotated[
        Path,
        typer.Argument(
            exists=True, dir_okay=False, help="A .onnx file, or a .pt2 file from torch.export.save."
        ),
    ],
    calibration: Annotated[
        Path,
        typer.Option(exists=True, dir_okay=False, metavar="DATA", help="Typical inputs, as .npy or .npz."),
    ],
    out: Annotated[Path, typer.Option(file_okay=False, metavar="FOLDER", help="Where to save the model.")],
    backend: BackendName = "trio",
    options: BackendOptions = None,
    tolerance: Annotated[float, typer.Option(help="The relative L2 error allowed.")] = 0.02,
    headroom: Annotated[int, typer.Option(help="Spare bits above each calibrated range.")] = 2,
    input_range: Annotated[
        tuple[float, float] | None, typer.Option(metavar="LOW HIGH", help="The inputs' range, if known.")
    ] = None,
    argmax: Annotated[bool, typer.Option("--argmax", help="Reveal only the class.")] = False,
    device: Annotated[str, typer.Option(help="What the servers will use: cpu or cuda.")] = "cpu",
    network: Annotated[
        tuple[float, float] | None, typer.Option(metavar="RTT_MS MBIT", help="The links to optimise for.")
    ] = None,
) -> None:
    """Compile a .onnx or .pt2 model, and save the public plan and each role's weights.

    A .pt2 file can hold code, so compile only your own.
    """
    chosen = make_backend(backend, options)
    with progress("Compiling"):
        program = read_onnx(model) if model.suffix.lower() == ".onnx" else _read_program(model)
        secure = secinfer.compile(
            program,
            read_calls(calibration, *_arguments_of(program)),
            backend=chosen,
            tolerance=tolerance,
            input_range=input_range,
            headroom=headroom,
            output="argmax" if argmax else "values",
            device=device,
            network=secinfer.Network(rtt_ms=network[0], mbit=network[1]) if network else None,
        )
        secure.save(out)
    _print(_describe(SavedModel(out)))


def info(
    model: Annotated[Path | None, typer.Argument(help="A saved model to describe and check instead.")] = None,
) -> None:
    """Show the versions, the instruction set and the GPU."""
    if model:
        _print(_describe(SavedModel(model)))
        return
    try:
        find_devices("cuda")
        gpu = ", ".join(map(torch.cuda.get_device_name, range(torch.cuda.device_count())))
    except ResourceError as error:
        gpu = f"none. {error}"
    _print(
        {
            "secinfer": f"{secinfer.__version__}, with protocol {VERSION} and saved format {FORMAT}",
            "torch": torch.__version__,
            "Python": f"{platform.python_version()}, with {ssl.OPENSSL_VERSION}",
            "backends": ", ".join(BACKENDS),
            "instruction set": f"{instruction_sets()[-1]}, on {torch.get_num_threads()} thread(s)",
            "GPU": gpu,
        }
    )


def make_backend(name: str, options: list[str] | None) -> Backend:
    if name not in BACKENDS:
        raise ValueError(f"--backend must be {' or '.join(BACKENDS)}, not {name!r}.")
    fields: dict[str, Any] = {}
    for key, _, value in (option.partition("=") for option in options or ()):
        try:
            fields[key] = json.loads(value)
        except ValueError:
            fields[key] = value
    return BACKENDS[name](**fields)


def _read_program(path: Path) -> ExportedProgram:
    os.environ["TORCH_FORCE_WEIGHTS_ONLY_LOAD"] = "1"  # for the example inputs that the archive has
    try:
        with zipfile.ZipFile(path) as archive:
            configs = [json.loads(archive.read(x)) for x in archive.namelist() if x.endswith("_config.json")]
        if any(payload["use_pickle"] for config in configs for payload in config["config"].values()):
            raise ValueError("it holds pickled objects")
        with path.open("rb") as file:
            return torch.export.load(file)
    except Exception as error:  # torch raises many kinds
        raise FormatError(f"{path} cannot be loaded as a model from torch.export.save: {error}") from error


def _arguments_of(program: ExportedProgram | DeclaredModel) -> tuple[Structure, list[str]]:
    """The program's arguments, and its tensors' names. A dynamic axis counts as a batch."""
    if isinstance(program, DeclaredModel):
        slots = []
        for name, declared in program.inputs.items():
            shape = (0,) if declared.shape is None else tuple(size or 0 for size in declared.shape)
            slots.append(
                Slot(shape, declared.dtype, BatchAxis(0) if 0 in shape or name in program.single else None)
            )
        return Structure(tree_flatten((tuple(slots), {}))[1], tuple(slots)), list(program.inputs)
    nodes = zip(program.graph.find_nodes(op="placeholder"), program.graph_signature.input_specs, strict=True)
    leaves, names = [], []
    for node in (node for node, spec in nodes if spec.kind == InputKind.USER_INPUT):
        if isinstance(example := node.meta["val"], torch.Tensor):
            shape = tuple(size if isinstance(size, int) else 0 for size in example.shape)
            example = Slot(shape, example.dtype, BatchAxis(shape.index(0)) if 0 in shape else None)
            names.append(node.name)
        leaves.append(example)
    return Structure(program.call_spec.in_spec, tuple(leaves)), names


def _describe(saved: SavedModel) -> dict[str, str]:
    model, files = saved.public, {}
    for role in model.roles:
        if saved.has(role):
            saved.held(role)
        advice = "the weights themselves; no server needs it" if role == OWNER else f"for {role} alone"
        files[f"{role}.safetensors"] = advice if saved.has(role) else "not in this folder"
    return {
        "model": str(saved.folder),
        "digest": model.digest,
        "backend": str(model.backend),
        "takes": str(model.reader),
        MANIFEST: "public, for every party",
        PLAN: "public, for every party",
        **files,
    }


def _print(facts: dict[str, str]) -> None:
    for name, fact in facts.items():
        typer.echo(f"{name:{max(map(len, facts))}}  {fact}")
