"""The CUDA kernels beside CUTLASS's plain int32 ones, and both backends. It fails if a target is missed.

python -m benchmarks.gpu
"""

import ctypes
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from importlib.resources import files
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils.cpp_extension import CUDA_HOME

import secinfer
from benchmarks import models
from benchmarks.garbled import measure_prepared
from benchmarks.table import Table
from benchmarks.tabula import phases
from benchmarks.timing import timings
from secinfer.ops.devices import find_devices
from secinfer.ops.geometry import Geometry
from secinfer.ops.ring import Convolution

COLUMNS = ["case", "secinfer", "CUTLASS int32", "speed-up", "target", ""]
GEMM_SIZE = 4096
CONV_BATCH, MPC_BATCH = 16, 192
# The side of the image, the channels in and out, and how often VGG-16 has that layer.
VGG_LAYERS = [
    *[(224, 3, 64, 1), (224, 64, 64, 1), (112, 64, 128, 1), (112, 128, 128, 1), (56, 128, 256, 1)],
    *[(56, 256, 256, 2), (28, 256, 512, 1), (28, 512, 512, 2), (14, 512, 512, 3)],
]


class Row(NamedTuple):
    case: str
    ours: str
    baseline: str = ""
    speed_up: str = ""
    target: str = ""
    missed: bool = False


def build_baseline() -> ctypes.CDLL:
    major, minor = torch.cuda.get_device_capability()
    with tempfile.TemporaryDirectory() as folder:
        library = f"{folder}/baseline.so"
        command = [f"{CUDA_HOME}/bin/nvcc", "-std=c++17", "-O3", "--expt-relaxed-constexpr", "-DNDEBUG"]
        command += [f"-arch=sm_{major}{minor}", f"-I{files('cutlass_library')}/source/include"]
        command += ["-shared", "-Xcompiler=-fPIC", str(Path(__file__).with_name("cutlass_int32.cu"))]
        subprocess.run([*command, "-o", library], check=True)
        return ctypes.CDLL(library)


def noise(*shape: int, ring: torch.dtype = torch.int32) -> Tensor:
    """Uniform, as shares are. Tensor cores run faster on zeros."""
    return torch.randint(256, (*shape, ring.itemsize), dtype=torch.uint8, device="cuda").view(ring)[..., 0]


def seconds_for(work: Callable[[], object]) -> float:
    """The best of five runs, each of ten calls queued back to back."""

    def run() -> None:
        for _ in range(10):
            work()
        torch.cuda.synchronize()

    return min(timings(run, 5)) / 10


def race(ours: Convolution, x: Tensor, baseline: Callable[..., int], w: Tensor, *sizes: int) -> Tensor:
    """Our seconds and the baseline's, once they have given the same result."""
    y = ours(x)
    theirs = torch.empty_like(y)
    call = partial(baseline, *(ctypes.c_void_p(tensor.data_ptr()) for tensor in (x, w, theirs)), *sizes)
    if status := call():
        raise RuntimeError(f"CUTLASS failed with status {status}.")
    assert torch.equal(y, theirs)
    return torch.tensor([seconds_for(partial(ours, x)), seconds_for(call)])


def compared(case: str, seconds: Tensor, least: int = 0) -> Row:
    ours, theirs = seconds.tolist()
    times = f"{ours * 1e3:.2f} ms", f"{theirs * 1e3:.2f} ms", f"{theirs / ours:.2f}x"
    return Row(case, *times, f"{least}x" if least else "", missed=theirs < least * ours)


def gemm_rows(baseline: ctypes.CDLL) -> Iterator[Row]:
    size = GEMM_SIZE
    geometry, x, w = Geometry.dense(1, size, size), noise(size, size), noise(size, size)
    seconds = race(Convolution(geometry, w, None), x, baseline.gemm, w.T.contiguous(), size)
    yield compared(f"GEMM, {size} cubed, 32-bit ring", seconds, least=3)
    for ring, bits in (torch.int32, 15), (torch.int32, 8), (torch.int64, 64), (torch.int64, 15):
        width = 8 * ring.itemsize
        layer = Convolution(geometry, noise(size, size, ring=ring) >> width - bits, None, weight_bits=bits)
        each = seconds_for(partial(layer, noise(size, size, ring=ring)))
        yield Row(f"GEMM, {size} cubed, {width}-bit ring, {bits}-bit weights", f"{each * 1e3:.2f} ms")


def convolution_rows(baseline: ctypes.CDLL) -> Iterator[Row]:
    total = torch.zeros(2)
    for side, channels, outputs, count in VGG_LAYERS:
        geometry = Geometry(side, side, channels, side, side, outputs, (3, 3), padding=(1, 1))
        x, w = noise(CONV_BATCH, geometry.in_size), noise(*geometry.weight_shape)
        seconds = race(
            Convolution(geometry, w, None), x, baseline.conv, w, CONV_BATCH, side, channels, outputs
        )
        total += count * seconds
        yield compared(f"3x3, {side}x{side}, {channels} to {outputs} channels", seconds)
    yield compared(f"VGG-16's 13 convolutions, batch {CONV_BATCH}", total, least=2)


def mpc_rows(backend: str) -> Iterator[Row]:
    images = torch.randn(MPC_BATCH, 3, 224, 224)
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    with secinfer.compile(
        models.vgg16(512 * 7 * 7, 4096, 1000), images[:8], backend=backend, device="cuda"
    ) as secure:
        assert torch.equal(secure(images[:4]), secure.simulate(images[:4]))
        began = time.perf_counter()
        secure(images)
        rate = MPC_BATCH / (time.perf_counter() - began)
    case = f"{backend.title()}, VGG-16 at 224x224, batch {MPC_BATCH}"
    if backend == "quad":
        yield Row(case, f"{rate:.1f} images/s")
        return
    yield Row(case, f"{rate:.1f} images/s", target="20 images/s", missed=rate < 20)
    # The parties are threads and share one allocator, so this bounds what each of them needs.
    gigabytes = torch.cuda.max_memory_reserved() / 1e9
    yield Row("GPU memory of all three parties", f"{gigabytes:.1f} GB", target="24 GB", missed=gigabytes > 24)


def garbled_rows() -> Iterator[Row]:
    measured = measure_prepared("F", "cuda")
    yield Row("Garbled Model F, garbling and storing", f"{measured.garbling * 1e3:.0f} ms")
    case = "Garbled Model F, online, tables on the device"
    yield Row(case, f"{measured.online * 1e3:.1f} ms", target="30 ms", missed=measured.online > 0.03)


def tabula_rows() -> Iterator[Row]:
    model, images = models.kaiming(models.CifarResNet(32)), torch.randn(16, 3, 32, 32)
    with secinfer.compile(model, images, backend="tabula", device="cuda") as secure:
        _, online = phases(secure, images[:1], 3)
    yield Row("Tabula, ResNet-32, online", f"{online.seconds * 1e3:.1f} ms")


def main() -> int:
    (device,) = find_devices("cuda")
    torch.manual_seed(0)
    baseline = build_baseline()
    card = torch.cuda.get_device_name(device)
    print(f"{card}, {torch.get_num_threads()} threads, torch {torch.__version__}\n")
    table, missed = Table(), False
    for row in chain(
        gemm_rows(baseline),
        convolution_rows(baseline),
        mpc_rows("trio"),
        mpc_rows("quad"),
        garbled_rows(),
        tabula_rows(),
    ):
        table.row(dict(zip(COLUMNS, [*row[:-1], "missed" if row.missed else ""], strict=True)))
        missed |= row.missed
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
