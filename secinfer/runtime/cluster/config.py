"""cluster.toml: who takes part, where the servers listen, and each party's pinned certificate."""

import os
import re
import shlex
import tomllib
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, TypeAlias, TypeVar

import msgspec
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding
from msgspec import Meta, Struct

from secinfer.backends import BACKENDS
from secinfer.backends.base import CLIENT
from secinfer.backends.garbled.backend import Garbled
from secinfer.backends.garbled.joint import GARBLER
from secinfer.errors import FormatError
from secinfer.net.door import Address
from secinfer.net.identity import Identity
from secinfer.net.tls import SILENCE_SECONDS
from secinfer.runtime.saved.model import PublicModel

NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}")
NAME_RULE = "up to 64 letters, digits, hyphens and underscores"
MOST_WORKERS = 1024
LAST_PORT = 65535

_ADDRESS = re.compile(r"(?:\[([0-9A-Za-z:.%]+)\]|((?:[\w-]{1,63}\.)*[\w-]{1,63}\.?)):(\d{1,5})", re.ASCII)

Table = TypeVar("Table")
Seconds: TypeAlias = Annotated[float, Meta(gt=0, le=1e6)]

Mistake: TypeAlias = Callable[[str, str], Exception]
"""Makes an error from a key of the cluster file and a complaint."""


class Limits(Struct, forbid_unknown_fields=True):
    """What one worker of a server allows."""

    conversations: Annotated[int, Meta(ge=1)] = 64
    conversations_per_client: Annotated[int, Meta(ge=1)] = 32
    silence_seconds: Seconds = SILENCE_SECONDS
    first_data_seconds: Seconds = 60.0  # of a request, for which memory has been set aside
    material_gb_per_client: Annotated[float, Meta(ge=0)] = 64.0
    gather_seconds: Seconds = 60.0  # for all of a job's owners to come


class Party(Struct, kw_only=True, forbid_unknown_fields=True):
    """Paths are relative to the cluster file."""

    certificate: str
    key: str | None = None  # by default beside the certificate
    material: str = "material"


class ServerParty(Party, kw_only=True):
    address: str | Annotated[list[str], Meta(min_length=1)]


class Ownership(Struct, kw_only=True, forbid_unknown_fields=True):
    inputs: list[str] = []  # arguments, or slices of them
    trusts_garbler: bool = False
    result: bool = False


class OwnerParty(Ownership, kw_only=True):
    certificate: str
    key: str | None = None


class _File(Struct, forbid_unknown_fields=True):
    backend: str
    servers: dict[str, Any]
    clients: dict[str, Any] = {}
    garbler: ServerParty | None = None
    owners: dict[str, Any] = {}
    digest: Annotated[str, Meta(pattern=r"^[0-9a-f]{64}$")] | None = None
    model: str | None = None
    workers: Annotated[int, Meta(ge=1, le=MOST_WORKERS)] = 1
    limits: Limits = msgspec.field(default_factory=Limits)


class Cluster:
    """Every mistake in the file is a FormatError that names the key."""

    def __init__(self, path: Path) -> None:
        self.path, self._folder = path, path.absolute().parent
        try:
            document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        except (OSError, RecursionError, ValueError) as error:
            raise FormatError(f"{path} cannot be read as TOML in UTF-8: {error}.") from error
        file = self._table(document, _File, "")
        if file.backend not in BACKENDS:
            raise self.mistake("backend", f"must be {' or '.join(map(repr, BACKENDS))}, not {file.backend!r}")
        self.backend, self.workers, self.limits = file.backend, file.workers, file.limits
        self.model = None if file.model is None else self._resolve(file.model)
        self.servers = {
            name: self._table(x, ServerParty, f"servers.{name}") for name, x in file.servers.items()
        }
        self.clients = {name: self._table(x, Party, f"clients.{name}") for name, x in file.clients.items()}
        self.owners = {name: self._table(x, OwnerParty, f"owners.{name}") for name, x in file.owners.items()}
        self.digest, self._hosts = file.digest, dict(self.servers)
        if file.garbler or self.owners:  # the garbler is the evaluator's client, and listens for the owners
            self.clients[GARBLER] = self._hosts[GARBLER] = self._garbler(file)
        self._parties: dict[str, Party | OwnerParty] = {**self.servers, **self.clients, **self.owners}
        for key, parties in ("servers", self.servers), ("clients", self.clients):
            if not parties:
                raise self.mistake(key, "is empty")
        for name in self._parties:
            if not NAME.fullmatch(name):
                raise self.mistake(self._key_of(name), f"is not a name of {NAME_RULE}")
            if name in self.servers and name in self.clients:
                raise self.mistake(f"clients.{name}", "is also a server")
        self.certificates = {name: self._certificate(name) for name in self._parties}
        self.addresses = {name: self._addresses(name) for name in self._hosts}
        self._require_distinct("certificate", {name: [x] for name, x in self.certificates.items()})
        self._require_distinct("address", self.addresses)

    def mistake(self, key: str, complaint: str) -> FormatError:
        return FormatError(f"In {self.path}, {key} {complaint}.")

    def identity(self, name: str, *, server: bool) -> Identity:
        """That party's own key, which is read only by that party."""
        group, parties = ("servers", [*self._hosts]) if server else ("clients", [*self.clients, *self.owners])
        if name not in parties:
            raise self.mistake(f"{group}.{name}", f"is missing. The {group} are {', '.join(parties)}")
        party = self._parties[name]
        path = self._resolve(party.key) if party.key else self._resolve(party.certificate).with_suffix(".key")
        try:
            if path.stat().st_mode & 0o077:
                raise ValueError(f"other users have access to it. Run chmod 600 {shlex.quote(str(path))}")
            return Identity(name, stored=(path.read_bytes(), self.certificates[name]))
        except (OSError, TypeError, ValueError) as error:
            raise self.mistake(f"{self._key_of(name)}.key", f"({path}) cannot be used: {error}") from error

    def material(self, name: str) -> Path:
        return self._resolve({**self.servers, **self.clients}[name].material) / name

    def require_model(self, model: PublicModel) -> None:
        if self.digest not in (None, model.digest):
            raise self.mistake("digest", f"is {self.digest}, so the model with {model.digest} is refused")
        if (backend := model.backend).name != self.backend:
            raise self.mistake("backend", f"is {self.backend!r}, but the model is for {backend.name!r}")
        if set(backend.servers) != self.servers.keys():
            raise self.mistake("servers", f"must be {', '.join(backend.servers)} for this model")

    def _garbler(self, file: _File) -> ServerParty:
        if file.backend != Garbled.name:
            raise self.mistake("backend", f"must be {Garbled.name!r} for a garbler and owners")
        if not file.garbler:
            raise self.mistake(GARBLER, "is missing, and the owners need one")
        if not file.digest:
            raise self.mistake("digest", "is missing. Give the one that the model's owner has published")
        for group, names in ("servers", file.servers), ("clients", file.clients):
            if GARBLER in names:
                raise self.mistake(f"{group}.{GARBLER}", "has the garbler's name")
        check_owners(self.owners, [*file.servers, *file.clients], self.mistake)
        return file.garbler

    def _table(self, value: Any, kind: type[Table], key: str) -> Table:
        try:
            return msgspec.convert(value, kind)
        except msgspec.ValidationError as error:
            complaint, _, inner = str(error).partition(" - at `$")
            where = f"{key}{inner.rstrip('`')}".lstrip(".") or "the top level"
            for theirs, ours in ("Object", "The table"), ("missing required", "lacks the"), ("field", "key"):
                complaint = complaint.replace(theirs, ours, 1)
            raise self.mistake(where, f"is wrong. {complaint}") from error

    def _key_of(self, name: str) -> str:
        if name in self.servers or name in self.owners:
            return f"{'servers' if name in self.servers else 'owners'}.{name}"
        return GARBLER if name in self._hosts else f"clients.{name}"

    def _resolve(self, path: str) -> Path:
        return self._folder / os.path.expanduser(path)  # noqa: PTH111 (Path's raises for an unknown user)

    def _certificate(self, name: str) -> str:
        path, key = self._resolve(self._parties[name].certificate), f"{self._key_of(name)}.certificate"
        try:
            return x509.load_pem_x509_certificate(path.read_bytes()).public_bytes(Encoding.PEM).decode()
        except OSError as error:
            raise self.mistake(key, f"cannot be read: {error}") from error
        except ValueError as error:
            raise self.mistake(key, f"({path}) is not a certificate in PEM") from error

    def _addresses(self, name: str) -> list[Address]:
        """Each worker's. The hosts share the workers evenly, on ports that count up from the one given."""
        given, key = self._hosts[name].address, f"{self._key_of(name)}.address"
        hosts, addresses = [given] if isinstance(given, str) else given, []
        each, left_over = divmod(self.workers, len(hosts))
        if left_over:
            raise self.mistake(key, f"has {len(hosts)} hosts, which cannot share {self.workers} worker(s)")
        for text in hosts:
            found = _ADDRESS.fullmatch(text)
            if not (found and 0 < int(found[3]) <= LAST_PORT + 1 - each):
                raise self.mistake(key, f'must be like "host:7000" or "[::1]:7000", not "{text}"')
            addresses += [Address(found[1] or found[2], int(found[3]) + at) for at in range(each)]
        return addresses

    def _require_distinct(self, key: str, values: Mapping[str, Iterable[object]]) -> None:
        owners: dict[object, str] = {}
        for name, value in ((name, value) for name, owned in values.items() for value in owned):
            if value in owners:
                raise self.mistake(f"{self._key_of(name)}.{key}", f"is also {owners[value]}'s")
            owners[value] = name


def check_owners(owners: Mapping[str, Ownership], others: Iterable[str], mistake: Mistake) -> None:
    """All that can be checked without the model."""
    taken = {CLIENT, GARBLER, *others}
    for name, owner in owners.items():
        if name in taken:
            raise mistake(f"owners.{name}", "has a name that belongs to another role")
        if not (owner.inputs or owner.result):
            raise mistake(f"owners.{name}", "has neither inputs nor the result")
        if owner.trusts_garbler and not owner.inputs:
            raise mistake(f"owners.{name}.trusts_garbler", "is set, but it has no inputs to send")
    if len(getting := [name for name, owner in owners.items() if owner.result]) != 1:
        raise mistake("owners", f"must have exactly one with result = true, not {len(getting)}")
