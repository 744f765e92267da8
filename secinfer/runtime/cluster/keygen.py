"""Makes keys, and a cluster file for a trial on one machine."""

import json
from collections.abc import Mapping
from pathlib import Path

import msgspec

from secinfer.backends.base import CLIENT
from secinfer.backends.garbled.joint import GARBLER
from secinfer.net.door import Address
from secinfer.net.identity import Identity
from secinfer.runtime import files
from secinfer.runtime.cluster.config import NAME, NAME_RULE, Ownership

DAYS = 3650
CLUSTER_FILE = "cluster.toml"


def make_key(folder: Path, name: str, days: int = DAYS) -> tuple[Path, Path]:
    """The paths of the private key and of the certificate. No file is ever replaced."""
    key, certificate = _require_new(*_key_files(folder, name))
    identity = Identity(name, days=days)
    folder.mkdir(parents=True, exist_ok=True)
    files.write_new(key, identity.private_key(), files.PRIVATE)
    files.write_new(certificate, identity.certificate.encode(), files.PUBLIC)
    return key, certificate


def make_cluster(
    folder: Path,
    backend: str,
    servers: Mapping[str, Address],
    *,
    workers: int = 1,
    model: Path | None = None,
    owners: Mapping[str, Ownership] | None = None,
    digest: str | None = None,
) -> Path:
    """Every party's key, and the cluster file, whose path is returned. `servers` includes any garbler."""
    names = (*servers, *(owners or [CLIENT]))
    path, *_ = _require_new(folder / CLUSTER_FILE, *(x for name in names for x in _key_files(folder, name)))
    lines = [f'backend = "{backend}"', f"workers = {workers}"]
    if model:
        lines.append(f"model = {json.dumps(str(model.absolute()), ensure_ascii=False)}")
    if digest:
        lines.append(f'digest = "{digest}"')
    for name in names:
        group = "servers" if name in servers else "owners" if owners else "clients"
        lines += ["", f"[{name}]" if name == GARBLER else f"[{group}.{name}]"]
        lines += [f'address = "{servers[name]}"'] if name in servers else []
        lines.append(f'certificate = "{make_key(folder, name)[1].name}"')
        if owners and name in owners:
            keys = msgspec.structs.asdict(owners[name])
            lines += [f"{key} = {json.dumps(x, ensure_ascii=False)}" for key, x in keys.items() if x]
    files.write_new(path, "\n".join([*lines, ""]).encode(), files.PUBLIC)
    return path


def _key_files(folder: Path, name: str) -> tuple[Path, Path]:
    if not NAME.fullmatch(name):
        raise ValueError(f"A party's name has {NAME_RULE}, unlike {name!r}.")
    return folder / f"{name}.key", folder / f"{name}.crt"


def _require_new(*paths: Path) -> tuple[Path, ...]:
    for path in paths:
        if path.exists():
            raise FileExistsError(f"{path} exists already, and was left alone. Choose another folder.")
    return paths
