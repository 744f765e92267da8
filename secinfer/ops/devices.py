"""Finds the devices that were asked for, and loads their kernels. It never falls back to the CPU."""

from collections.abc import Sequence
from typing import TypeAlias

import torch
from torch import Tensor

from secinfer.errors import ResourceError
from secinfer.ops.library import load_kernels

DeviceName: TypeAlias = str | torch.device

CPU = torch.device("cpu")
OLDEST_CAPABILITY = (8, 0)


def find_devices(wanted: DeviceName | Sequence[DeviceName]) -> tuple[torch.device, ...]:
    """Each device, ready for use. A GPU comes with its index, which means the same in every thread."""
    names = [wanted] if isinstance(wanted, DeviceName) else wanted
    if not (isinstance(names, Sequence) and all(isinstance(name, DeviceName) for name in names)):
        raise TypeError(f"device must be a device's name, a torch.device or a list of those, not {wanted!r}.")
    if not names:
        raise ValueError("device must name at least one device.")
    return tuple(CPU if device.type == "cpu" else _find_gpu(device) for device in [*map(_parse, names)])


def placed(x: Tensor, device: torch.device | None = None, ring: torch.dtype | None = None) -> Tensor:
    """As `x.to`, which lets go of the GIL even when it has nothing to do, and so may cost a hand-over."""
    return x if device in (None, x.device) and ring in (None, x.dtype) else x.to(device, ring)


def free_memory(device: torch.device) -> int | None:
    """The bytes that a GPU has left, counting those in torch's cache. None for the CPU."""
    if device.type == "cpu":
        return None
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + cached


def _parse(name: DeviceName) -> torch.device:
    kind, colon, index = str(name).partition(":")
    if kind not in ("cpu", "cuda") or (colon and not (index.isdecimal() and int(index) < 128)):
        raise ValueError(f"device must be 'cpu', 'cuda' or one GPU such as 'cuda:1', not {name!r}.")
    return torch.device(kind, int(index)) if colon else torch.device(kind)


def _find_gpu(device: torch.device) -> torch.device:
    def refusal(reason: str) -> ResourceError:
        return ResourceError(f"Cannot use device={str(device)!r}: {reason}, or pass device='cpu'.")

    if not torch.version.cuda:
        raise refusal(f"torch {torch.__version__} was built without CUDA. Install a CUDA build of torch")
    if not torch.cuda.is_available():
        raise refusal("torch sees no GPU. Check the driver with nvidia-smi, and CUDA_VISIBLE_DEVICES")
    index = torch.cuda.current_device() if device.index is None else device.index
    if index >= (count := torch.cuda.device_count()):
        raise refusal(f"torch sees {count} GPU(s), numbered from 0. Choose one of them")
    if (capability := torch.cuda.get_device_capability(index)) < OLDEST_CAPABILITY:
        raise refusal(
            f"{torch.cuda.get_device_name(index)} has compute capability {capability[0]}.{capability[1]}, "
            "and the kernels need 8.0. Use a card from the Ampere generation on"
        )
    rebuild = "Install it again with nvcc on PATH and SECINFER_CUDA=1 set"
    try:
        if not load_kernels("_cuda_kernels"):
            raise refusal(f"secinfer was built without its CUDA kernels. {rebuild}")
    except OSError as error:
        raise refusal(
            f"secinfer's CUDA kernels do not load ({error.__cause__ or error}). {rebuild}"
        ) from error
    return torch.device("cuda", index)
