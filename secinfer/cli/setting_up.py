"""`secinfer keygen` and `secinfer init`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from secinfer.cli.model import BackendName, BackendOptions, make_backend
from secinfer.net.door import Address
from secinfer.net.handshake import HOST
from secinfer.runtime.cluster.config import LAST_PORT, MOST_WORKERS
from secinfer.runtime.cluster.keygen import DAYS, make_cluster, make_key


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
) -> None:
    """Make a cluster file, and every party's key, for a trial on this machine's loopback."""
    servers = make_backend(backend, options).servers
    if port + len(servers) * workers - 1 > LAST_PORT:
        raise ValueError(f"--port must leave room for {len(servers) * workers} port(s) up to {LAST_PORT}.")
    addresses = {name: Address(HOST, port + at * workers) for at, name in enumerate(servers)}
    path = shlex.quote(str(make_cluster(folder, backend, addresses, workers=workers, model=model)))
    start = "secinfer" if workers == 1 else f"torchrun --standalone --nproc-per-node {workers} -m secinfer"
    typer.echo(f"Wrote {path}. Start each server:")
    for name in servers:
        typer.echo(f"  {start} serve {path} --as {name}{'' if model else ' --model FOLDER'}")
