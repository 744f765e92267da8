"""Writes and reads a saved model's files.

A save is written to a staging folder and takes effect when that is renamed. Its files then move up one by
one, and readers look there first, so a crash at any moment leaves the old model or the new one, whole.
"""

import fcntl
import hashlib
import secrets
import shutil
from contextlib import suppress
from pathlib import Path

from secinfer.backends.base import Backend
from secinfer.errors import FormatError, ResourceError
from secinfer.frontend.signature import Signature
from secinfer.plan import codec
from secinfer.plan.program import Plan, Weights
from secinfer.quant.encoding import Encoding
from secinfer.runtime import files
from secinfer.runtime.saved import model
from secinfer.runtime.saved.model import PublicModel

OWNER = "owner"
"""The role that holds the integer weights themselves."""

MANIFEST, PLAN = "secinfer.json", "plan.safetensors"
_STAGING, _COMMITTED = ".secinfer-staging", ".secinfer-committed"


def save(
    folder: Path, backend: Backend, signature: Signature, plan: Plan, encoding: Encoding, weights: Weights
) -> None:
    """Deal the weights afresh, and replace any model in the folder. Other files there are left alone."""
    backend = backend.on(["cpu"])
    dealt = {role: held for role, held in backend.deal(plan, weights).items() if held}
    folder.mkdir(parents=True, exist_ok=True)
    staging = folder / _STAGING
    with files.locked(folder, fcntl.LOCK_EX):
        _move_up(folder)
        earlier = _role_files(folder)
        shutil.rmtree(staging, ignore_errors=True)
        staging.mkdir(0o700)
        try:
            roles = {
                role: _write_role(staging, role, held) for role, held in {**dealt, OWNER: weights}.items()
            }
            public = model.encode(backend, signature, plan, encoding, roles)
            for name, content in zip((MANIFEST, PLAN), public, strict=True):
                files.write_new(staging / name, content, files.PUBLIC)
            files.flush(staging)
            staging.rename(folder / _COMMITTED)
        except OSError as error:
            raise ResourceError(f"Saving in {folder} failed, and left it as it was: {error}") from error
        finally:
            shutil.rmtree(staging, ignore_errors=True)
        files.flush(folder)
        _move_up(folder)
        for path in earlier - _role_files(folder):
            path.unlink()


class SavedModel:
    """A folder that has the public part, and perhaps only some roles' files."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        if not self._path(MANIFEST).is_file():
            raise FormatError(f"{folder} is not a saved model: it has no {MANIFEST}.")
        try:
            self.public = PublicModel(
                self._read(MANIFEST, model.LONGEST_MANIFEST), self._read(PLAN, codec.LARGEST_PLAN)
            )
        except FormatError as error:
            raise FormatError(f"The model in {folder} cannot be loaded: {error}.") from error

    def has(self, role: str) -> bool:
        return self._path(_file_of(role)).is_file()

    def held(self, role: str) -> Weights:
        """What the role was dealt, which may be nothing."""
        if role not in self.public.roles:
            return {}
        path = self._path(_file_of(role))
        if not path.is_file():
            raise FormatError(
                f"{path} is missing, and {role} needs it. Copy it from where the model was saved."
            )
        with path.open("rb") as file:
            opened = Path(f"/dev/fd/{file.fileno()}")  # the same file twice, even if a save replaces it
            if _digest(opened) != self.public.roles[role]:
                raise FormatError(f"{path} is truncated or altered, or comes from another save.")
            return files.read_tensors(opened)[0]

    def _read(self, name: str, most: int) -> bytes:
        path = self._path(name)
        if not path.is_file():
            raise FormatError(f"{name} is missing")
        if path.stat().st_size > most:
            raise FormatError(f"{name} is longer than {most} bytes")
        return path.read_bytes()

    def _path(self, name: str) -> Path:
        committed = self.folder / _COMMITTED / name
        return committed if committed.exists() else self.folder / name


def _write_role(folder: Path, role: str, held: Weights) -> str:
    """The file has a secret salt, so that its public digest lets nobody test a guess at its weights."""
    files.write_tensors(folder / _file_of(role), held, note=secrets.token_hex(32))
    return _digest(folder / _file_of(role))


def _file_of(role: str) -> str:
    return f"{role}.safetensors"


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _role_files(folder: Path) -> set[Path]:
    with suppress(OSError, FormatError):
        names = set(map(_file_of, model.read_manifest((folder / MANIFEST).read_bytes())[1].roles))
        return {path for path in folder.iterdir() if path.name in names}
    return set()


def _move_up(folder: Path) -> None:
    if (committed := folder / _COMMITTED).exists():
        for path in list(committed.iterdir()):
            path.replace(folder / path.name)
        files.flush(folder)
        committed.rmdir()
