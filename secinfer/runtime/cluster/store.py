"""Prepared material on disk: a file for each sample, and a stamp beside it while it is unused.

Whoever removes a stamp owns that piece, and uses it only once its file has been emptied on the disk. So no
piece serves twice, however many processes share the folder, and whenever they crash. Neither takes space.

A stamp is a symbolic link whose text is the file's inode and change time. No copy of the file has those, so
a folder that is copied, or restored from a backup, holds no usable piece.
"""

import fcntl
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import torch
import xxhash

from secinfer.backends.base import Material
from secinfer.display.units import format_bytes
from secinfer.errors import FormatError, ResourceError
from secinfer.runtime import files

_DATA, _STAMP = ".safetensors", ".unused"


class Store:
    """The folder is made when the first piece comes. A disk that fails or is full raises ResourceError."""

    def __init__(self, folder: Path, owner: str) -> None:
        self.folder, self._owner = folder, owner
        self._unfinished: set[str] = set()

    def unused(self) -> Iterator[str]:
        return self._named(_STAMP)

    def count(self) -> int:
        return sum(1 for _ in self.unused())

    def known(self) -> list[str]:
        """The unused pieces, and those that are being made or used just now."""
        return list(self._named(_DATA))

    def require_space(self, size: int) -> None:
        with self._reporting():
            files.make_private_folder(self.folder)
            if (free := shutil.disk_usage(self.folder).free) < size:
                raise OSError(f"it needs {format_bytes(size)}, and the disk has {format_bytes(free)} left")

    @contextmanager
    def making(self, pieces: Sequence[str]) -> Iterator[None]:
        """Within this, the pieces are `known`, and may be `put`."""
        self._unfinished = set(pieces)
        with self._holding(self._unfinished):
            with self._reporting():
                for piece in pieces:
                    self._path(piece, _DATA).touch(files.PRIVATE, exist_ok=False)
            yield

    def put(self, pieces: Sequence[str], materials: Sequence[Material]) -> None:
        with self._reporting():
            for piece, material in zip(pieces, materials, strict=True):
                dense = {name: tensor.cpu().contiguous() for name, tensor in material.items()}
                files.write_tensors(path := self._path(piece, _DATA), dense, _checksum(piece, dense))
                self._path(piece, _STAMP).symlink_to(_birthmark(path))
                self._unfinished.remove(piece)  # from here on, somebody else may be using it
            files.flush(self.folder)

    @contextmanager
    def using(self, candidates: Iterable[str], most: int) -> Iterator[dict[str, Material]]:
        """Use up so many of the candidates as are unused, and give those that are whole and no copies."""
        if not (most and self.folder.is_dir()):
            yield {}
            return
        stamps: dict[str, str] = {}
        with self._holding(stamps):
            with self._reporting():
                for piece in candidates:
                    with suppress(FileNotFoundError):  # somebody else has it
                        stamp = str(self._path(piece, _STAMP).readlink())
                        self._path(piece, _STAMP).unlink()
                        stamps[piece] = stamp
                    if len(stamps) == most:
                        break
                read = {piece: self._read(piece, stamp) for piece, stamp in stamps.items()}
                found = {piece: material for piece, material in read.items() if material is not None}
                for piece in found:
                    os.truncate(self._path(piece, _DATA), 0)
                for piece in found:  # the first wait covers the rest, on a file system with a journal
                    files.flush(self._path(piece, _DATA))
            yield found

    def discard(self, pieces: Iterable[str]) -> None:
        with self._reporting():
            for piece in pieces:
                with suppress(FileNotFoundError):
                    self._path(piece, _STAMP).unlink()
                    self._path(piece, _DATA).unlink()

    def sweep(self) -> None:
        """Remove what crashes and copying have left, unless somebody is at work in the folder."""
        with (
            self._reporting(),
            suppress(BlockingIOError, FileNotFoundError),
            files.locked(self.folder, fcntl.LOCK_EX | fcntl.LOCK_NB),
        ):
            kept = {piece for piece in self.unused() if self._is_original(piece)}
            for path in self.folder.iterdir():
                if path.stem not in kept:
                    path.unlink()

    @contextmanager
    def _holding(self, pieces: Iterable[str]) -> Iterator[None]:
        """Keep sweepers out, and afterwards remove the files of those that are then among the pieces."""
        with files.locked(self.folder, fcntl.LOCK_SH):
            try:
                yield
            finally:
                for piece in pieces:
                    self._path(piece, _DATA).unlink(missing_ok=True)

    def _is_original(self, piece: str) -> bool:
        with suppress(OSError):
            return str(self._path(piece, _STAMP).readlink()) == _birthmark(self._path(piece, _DATA))
        return False

    def _read(self, piece: str, stamp: str) -> Material | None:
        with suppress(OSError, FormatError):
            if _birthmark(path := self._path(piece, _DATA)) == stamp:
                material, checksum = files.read_tensors(path)
                return material if checksum == _checksum(piece, material) else None
        return None

    def _named(self, suffix: str) -> Iterator[str]:
        with self._reporting(), suppress(FileNotFoundError), os.scandir(self.folder) as entries:
            yield from (entry.name.removesuffix(suffix) for entry in entries if entry.name.endswith(suffix))

    def _path(self, piece: str, suffix: str) -> Path:
        return self.folder / f"{piece}{suffix}"

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise ResourceError(
                f"{self._owner} cannot keep prepared material on its disk: {error}"
            ) from error


def _birthmark(path: Path) -> str:
    status = path.stat()
    return f"{status.st_ino}-{status.st_ctime_ns}"


def _checksum(piece: str, material: Material) -> str:
    """Against a disk's errors, which would otherwise pass for a result."""
    checksum = xxhash.xxh3_128(piece.encode())
    for name, tensor in material.items():
        checksum.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        checksum.update(tensor.as_strided((tensor.numel(),), (1,)).view(torch.uint8).numpy().data)
    return checksum.hexdigest()
