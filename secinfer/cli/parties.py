"""`secinfer serve`, `secinfer prepare` and `secinfer infer`."""

import gc
import os
import resource
import signal
import threading
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any

import typer
from torch import Tensor
from torch.utils._pytree import tree_leaves

import secinfer
from secinfer.backends.base import CLIENT
from secinfer.batches import Call
from secinfer.cli.arrays import read_calls, replacing, write_results
from secinfer.cli.terminal import start_log
from secinfer.display.progress import progress
from secinfer.errors import RangeError
from secinfer.module import SecureModule
from secinfer.ops.devices import find_devices
from secinfer.ops.heap import keep_freed_memory
from secinfer.owners import OwnerModule
from secinfer.quant.encoding import name_samples
from secinfer.runtime.cluster.config import Cluster
from secinfer.runtime.cluster.owners.hosts import host_for
from secinfer.runtime.cluster.ranks import torchrun_rank
from secinfer.runtime.saved.folder import SavedModel
from secinfer.runtime.saved.model import argument_name

ClusterFile = Annotated[Path, typer.Argument(help="The cluster.toml that all the parties share.")]
Name = Annotated[str, typer.Option("--as", metavar="NAME", help="Which party of the cluster this is.")]
ClientModel = Annotated[
    Path | None, typer.Option(metavar="FOLDER", help="The saved model. Only a garbler needs it.")
]
Wait = Annotated[float, typer.Option(min=0, help="Seconds to wait for servers that are still starting.")]
Device = Annotated[
    str, typer.Option(help="cpu, or cuda: under torchrun, the GPU of the worker's local rank.")
]


def serve(
    cluster: ClusterFile,
    name: Name,
    model: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="The public plan and this server's own file.")
    ] = None,
    device: Device = "cpu",
    threads: Annotated[int | None, typer.Option(min=1, help="By default, its share of the cores.")] = None,
    worker: Annotated[int | None, typer.Option(min=0, help="By default, its rank under torchrun.")] = None,
    verbose: Annotated[bool, typer.Option("--verbose", help="Log every request.")] = False,
) -> None:
    """Run one server, or the garbler, until SIGTERM or Ctrl-C."""
    start_log(verbose=verbose)
    parties = Cluster(cluster)
    if not (folder := model or parties.model):
        raise ValueError(f"Give the saved model's folder as --model, or as the key `model` in {cluster}.")
    if (worker := torchrun_rank(parties) if worker is None else worker) is None and parties.workers > 1:
        raise parties.mistake("workers", f"is {parties.workers}, so start each with torchrun or --worker")
    if worker is None and os.environ.get("WORLD_SIZE", "1") != "1":
        raise parties.mistake("workers", f"is 1, but torchrun started {os.environ['WORLD_SIZE']}")
    keep_freed_memory()
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 1 << 16), most_files))
    devices = [str(found) for found in find_devices(_own(device))]
    host = host_for(parties, name)(
        parties, name, SavedModel(folder), worker=worker or 0, devices=devices, threads=threads
    )
    gc.freeze()  # or a full collection walks all of torch's objects in the middle of a call
    _on_signal(host.stop)
    if not host.serve(host.listen()):
        os._exit(0)  # Python cannot wind down around a thread that is inside a kernel


def prepare(
    cluster: ClusterFile,
    samples: Annotated[int, typer.Option(min=1, help="How many more samples to prepare for.")],
    name: Name = CLIENT,
    model: ClientModel = None,
    keep: Annotated[bool, typer.Option("--keep", help="Keep that many in stock until SIGTERM.")] = False,
    device: Device = "cpu",
    wait: Wait = 5.0,
) -> None:
    """Do the input-independent phase now. Every party stores its part on its own disk."""
    start_log()
    keep_freed_memory()
    if keep:
        stopping = threading.Event()
        with secinfer.connect(cluster, name, model=model, stock=samples, wait=wait, device=_own(device)):
            _on_signal(stopping.set)
            stopping.wait()
        return
    with (
        progress("Preparing"),
        secinfer.connect(cluster, name, model=model, wait=wait, device=_own(device)) as secure,
    ):
        cost = secure.prepare(samples)
    typer.echo(f"Prepared {samples} sample(s): {cost}")


def infer(
    cluster: ClusterFile,
    data: Annotated[
        Path | None, typer.Argument(exists=True, dir_okay=False, help="The inputs, as .npy or .npz.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(dir_okay=False, metavar="FILE", help="The results, as .npy or .npz.")
    ] = None,
    name: Name = CLIENT,
    job: Annotated[str | None, typer.Option(help="For an owner: the name that all give this batch.")] = None,
    samples: Annotated[
        int | None, typer.Option(min=1, help="For an owner whose parts have no batch axis: the batch's size.")
    ] = None,
    model: ClientModel = None,
    device: Device = "cpu",
    wait: Wait = 5.0,
) -> None:
    """Run the cluster's model on a batch. Under torchrun, the first worker writes the results."""
    parties = Cluster(cluster)
    owner = parties.owners.get(name)
    for what, given, needed in (
        ("DATA", data, not owner or owner.inputs),
        ("--out", out, not owner or owner.result),
        ("--job", job, owner),
    ):
        if bool(given) != bool(needed):
            raise ValueError(f"By its role in {cluster}, {name} {'needs' if needed else 'takes no'} {what}.")
    if samples and not owner:
        raise ValueError(f"--samples is for an owner, which {name} is not.")
    extras = {key: x for key, x in {"job": job, "samples": samples}.items() if x}
    if out and out.suffix not in (".npy", ".npz"):
        raise ValueError(f"--out must end in .npy or .npz, unlike {out}.")
    archive = out is not None and out.suffix == ".npz"
    keep_freed_memory()
    with (
        nullcontext() if not out or (not owner and torchrun_rank(parties)) else replacing(out) as file,
        progress("Running"),
        secinfer.connect(cluster, name, model=model, wait=wait, device=_own(device)) as secure,
    ):
        signature, plan = secure.public_plan()
        if out and not archive and len(signature.results.slots) > 1:
            raise ValueError("The model has several outputs, so --out must end in .npz.")
        arguments, names = signature.arguments, [*map(argument_name, plan.inputs)]
        if isinstance(secure, OwnerModule):
            arguments, names = secure.arguments, secure.argument_names
        calls = read_calls(data, arguments, names) if data else [Call((), {})]
        if owner and len(calls) > 1:
            raise ValueError(
                f"The model's batch is fixed, and {data} holds {len(calls)} of them. Give each a job."
            )
        results, overflowed = _call_all(secure, calls, extras)
        if file:
            write_results(file, results, archive=archive)
    if overflowed:
        raise RangeError(
            f"An activation left its declared range in {name_samples(overflowed)}. The results were written, "
            "with zeros for those. Calibrate on data like this, or raise --headroom."
        )
    if file:
        typer.echo(f"Wrote {out}. The last call's cost was {secure.last_run}")
    elif owner:
        typer.echo(f"The result's owner has job {job}. Its cost was {secure.last_run}")


def _call_all(secure: SecureModule, calls: list[Call], extras: dict[str, Any]) -> tuple[list[Any], list[int]]:
    """The results, and the samples that overflowed. Stopping at one would show the servers its range bit."""
    results, overflowed = [], list[int]()
    for at, (args, kwargs) in enumerate(calls):
        try:
            results.append(secure(*args, **kwargs, **extras))
        except RangeError as error:
            rows = error.samples
            if len(calls) > 1:  # a fixed batch is one sample to the protocol
                size = len(next(x for x in tree_leaves((args, kwargs)) if isinstance(x, Tensor)))
                rows = list(range(at * size, (at + 1) * size))
                error.args = (str(error).replace(name_samples([0]), name_samples(rows)),)
            if error.output is None:
                raise
            results.append(error.output)
            overflowed += rows
    return results, overflowed


def _own(device: str) -> str:
    return f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if device == "cuda" else device


def _on_signal(stop: Callable[[], None]) -> None:
    for number in signal.SIGTERM, signal.SIGINT:
        signal.signal(number, lambda *_: stop())
