"""`secinfer keygen` and `secinfer init`."""

import shlex
from collections import defaultdict
from pathlib import Path
from typing import Annotated

import typer

from secinfer.backends.garbled.backend import Garbled
from secinfer.backends.garbled.joint import GARBLER
from secinfer.cli.model import BackendName, BackendOptions, make_backend
from secinfer.net.door import Address
from secinfer.net.handshake import HOST
from secinfer.runtime.cluster.config import LAST_PORT, MOST_WORKERS, Ownership, check_owners
from secinfer.runtime.cluster.keygen import DAYS, make_cluster, make_key
from secinfer.runtime.cluster.owners.terms import divide
from secinfer.runtime.saved.folder import SavedModel


def keygen(
    name: Annotated[str, typer.Argument(help="The party's name in cluster.toml, such as server0.")],
    out: Annotated[Path, typer.Option(file_okay=False, metavar="FOLDER", help="Where to write.")] = Path(),
    days: Annotated[
        int, typer.Option(min=1, max=10 * DAYS, help="How long the certificate is valid.")
    ] = DAYS,
) -> None:
    """Make a party's private key, NAME.key, and its certificate, NAME.crt."""
    key, certificate = make_key(out, name, days)
    typer.echo(f"Keep {key} to yourself. Give {certificate} to the other operators.")


def init(
    folder: Annotated[
        Path, typer.Argument(file_okay=False, help="Where to write cluster.toml and the keys.")
    ],
    backend: BackendName = "trio",
    options: BackendOptions = None,
    port: Annotated[int, typer.Option(min=1, help="The first port. Each worker takes the next.")] = 7700,
    workers: Annotated[int, typer.Option(min=1, max=MOST_WORKERS, help="How many each party starts.")] = 1,
    model: Annotated[Path | None, typer.Option(metavar="FOLDER", help="A default for --model.")] = None,
    inputs: Annotated[
        list[str] | None,
        typer.Option(
            "--input", metavar="NAME=PART", help="An owner's part of the input, like 'alice=x[:, :2]'."
        ),
    ] = None,
    trusting: Annotated[
        list[str] | None,
        typer.Option("--trusts-garbler", metavar="NAME", help="An owner that sends the garbler its input."),
    ] = None,
    result: Annotated[str | None, typer.Option(metavar="NAME", help="The result's owner.")] = None,
) -> None:
    """Make a cluster file, and every party's key, for a trial on this machine's loopback."""
    servers, digest = make_backend(backend, options).servers, None
    if owners := _read_owners(inputs or [], trusting or [], result):
        if (
            not model
            or (public := SavedModel(model).public).backend.name != backend
            or backend != Garbled.name
        ):
            raise ValueError(f"Owners need --backend {Garbled.name}, and a --model that was saved for it.")
        check_owners(owners, servers, _mistake)
        divide(public, owners, _mistake)
        servers, digest = (*servers, GARBLER), public.digest
    if port + len(servers) * workers - 1 > LAST_PORT:
        raise ValueError(f"--port must leave room for {len(servers) * workers} port(s) up to {LAST_PORT}.")
    addresses = {name: Address(HOST, port + at * workers) for at, name in enumerate(servers)}
    path = shlex.quote(
        str(
            make_cluster(
                folder, backend, addresses, workers=workers, model=model, owners=owners, digest=digest
            )
        )
    )
    typer.echo(f"Wrote {path}. Start each server:")
    for name in servers:
        for which in [f" --worker {worker}" for worker in range(workers)] if workers > 1 else [""]:
            typer.echo(f"  secinfer serve {path} --as {name}{which}{'' if model else ' --model FOLDER'}")
    if owners:
        typer.echo("Then run each owner, side by side:")
    for name, owner in owners.items():
        data, out = f" {name}.npy" if owner.inputs else "", " --out results.npy" if owner.result else ""
        typer.echo(f"  secinfer infer {path}{data} --as {name} --job first{out}")


def _read_owners(inputs: list[str], trusting: list[str], result: str | None) -> dict[str, Ownership]:
    owners = defaultdict[str, Ownership](Ownership)
    for given in inputs:
        name, _, part = given.partition("=")
        if not part:
            raise ValueError(f"--input must be like 'alice=x[:, :2]', not {given!r}.")
        owners[name].inputs.append(part)
    for name in trusting:
        owners[name].trusts_garbler = True
    if result:
        owners[result].result = True
    return dict(owners)


def _mistake(key: str, complaint: str) -> ValueError:
    return ValueError(f"In the cluster file that these options would make, {key} {complaint}.")
