"""Makes keys, and a cluster file for a trial on one machine."""

import json
from collections.abc import Mapping
from pathlib import Path

from secinfer.backends.base import CLIENT
from secinfer.net.door import Address
from secinfer.net.identity import Identity
from secinfer.runtime import files
from secinfer.runtime.cluster.config import NAME, NAME_RULE

DAYS = 3650
CLUSTER_FILE = "cluster.toml"


def make_key(folder: Path, name: str, days: int = DAYS) -> tuple[Path, Path]:
    """The paths of the private key and of the certificate. No file is ever replaced."""
    if not NAME.fullmatch(name):
        raise ValueError(f"A party's name has {NAME_RULE}, unlike {name!r}.")
    key, certificate = _require_new(*_key_files(folder, name))
    identity = Identity(name, days=days)
    folder.mkdir(parents=True, exist_ok=True)
    files.write_new(key, identity.private_key(), files.PRIVATE)
    files.write_new(certificate, identity.certificate.encode(), files.PUBLIC)
    return key, certificate


def make_cluster(
    folder: Path, backend: str, servers: Mapping[str, Address], *, workers: int = 1, model: Path | None = None
) -> Path:
    """Every party's key, and the cluster file, whose path is returned."""
    names = (*servers, CLIENT)
    path, *_ = _require_new(folder / CLUSTER_FILE, *(x for name in names for x in _key_files(folder, name)))
    lines = [f'backend = "{backend}"', f"workers = {workers}"]
    if model:
        lines.append(f"model = {json.dumps(str(model.absolute()), ensure_ascii=False)}")
    for name in names:
        lines += ["", f"[servers.{name}]" if name in servers else f"[clients.{name}]"]
        lines += [f'address = "{servers[name]}"'] if name in servers else []
        lines.append(f'certificate = "{make_key(folder, name)[1].name}"')
    files.write_new(path, "\n".join([*lines, ""]).encode(), files.PUBLIC)
    return path


def _key_files(folder: Path, name: str) -> tuple[Path, Path]:
    return folder / f"{name}.key", folder / f"{name}.crt"


def _require_new(*paths: Path) -> tuple[Path, ...]:
    for path in paths:
        if path.exists():
            raise FileExistsError(f"{path} exists already, and was left alone. Choose another folder.")
    return paths
