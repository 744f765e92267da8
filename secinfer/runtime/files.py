"""Files that hold secrets: for their owner alone, and on the disk before anything depends on them."""

import fcntl
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from secinfer.errors import FormatError

PRIVATE, PUBLIC = 0o600, 0o644


def make_private_folder(folder: Path) -> None:
    """With any parents that are missing."""
    if not folder.is_dir():
        make_private_folder(folder.parent)
        folder.mkdir(0o700, exist_ok=True)
        flush(folder.parent)


def flush(path: Path) -> None:
    """Wait until a file's content, or a folder's list of files, would survive a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def locked(folder: Path, how: int) -> Iterator[None]:
    """Hold `flock` on a folder, against other threads as well as other processes."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, how)
        yield
    finally:
        fcntl.flock(descriptor, fcntl.LOCK_UN)  # closing would leave it to a child that was forked meanwhile
        os.close(descriptor)


def write_new(path: Path, content: bytes, mode: int) -> None:
    """Raises FileExistsError sooner than replace a file."""
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
        file.write(content)
    flush(path)


def write_tensors(path: Path, tensors: Mapping[str, Tensor], note: str) -> None:
    """Write a safetensors file in a private folder. Names are numbered, since the format keeps no order."""
    numbered, seen = {}, set()
    for at, (name, tensor) in enumerate(tensors.items()):
        dense = tensor.cpu().contiguous()
        storage = dense.untyped_storage().data_ptr()
        numbered[f"{at:06}:{name}"] = dense.clone() if storage in seen else dense  # it refuses shared memory
        seen.add(storage)
    try:
        save_file(numbered, path, {"note": note})
    except SafetensorError as error:
        raise OSError(f"{path} cannot be written: {error}") from error
    path.chmod(PRIVATE)
    flush(path)


def read_tensors(path: Path) -> tuple[dict[str, Tensor], str]:
    """What `write_tensors` was given, aligned as torch allocates and no longer tied to the file."""
    try:
        with safe_open(path, "pt") as file, torch.inference_mode(False):
            tensors = {name.partition(":")[2]: file.get_tensor(name).clone() for name in sorted(file.keys())}
            return tensors, (file.metadata() or {}).get("note", "")
    except SafetensorError as error:
        raise FormatError(f"{path} is damaged: {error}") from error
