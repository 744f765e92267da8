"""The `gpu` fixture: the kernels of cuda/ on a real card, and emulated for each of its two targets."""

import subprocess
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch
from torch.utils.cpp_extension import CUDA_HOME, include_paths, library_paths

from secinfer.ops.devices import CPU, find_devices
from secinfer.ops.library import kernels
from tests.tabula.calls import calls

ROOT = Path(__file__).parents[2]
EMULATOR = ROOT / "tests" / "cuda" / "emulator"
OPS = [
    "conv",
    "gather",
    "keystream",
    "digest",
    "stage",
    "garble",
    "evaluate",
    "residue_gates",
    *calls(torch.int32),
]


@dataclass
class Gpu:
    ops: object
    device: torch.device

    def run(self, name, *arguments):
        """Call an op with its tensors on the device, and bring the result back."""
        moved = [x.to(self.device) if isinstance(x, torch.Tensor) else x for x in arguments]
        return getattr(self.ops, name)(*moved).cpu()


def build_emulator(folder):
    """Ninja compiles only what has changed since the last run."""
    cutlass = Path(find_spec("cutlass_library").origin).parent / "source" / "include"
    cuda = Path(CUDA_HOME, "include")
    flags = [
        "-std=c++17",
        "-O3",
        "-fPIC",
        "-fno-strict-aliasing",
        "-DTORCH_TARGET_VERSION=0x020b000000000000",
    ]
    flags += ["-fvisibility=hidden", *(f"-I{path}" for path in (EMULATOR, ROOT / "cuda", ROOT / "csrc"))]
    flags += [f"-isystem{path}" for path in (cutlass, cuda, cuda / "cccl", *include_paths())]
    objects = {f"{source.stem}.o": source for source in [*ROOT.glob("cuda/*.cu"), EMULATOR / "machine.cpp"]}
    lines = [
        f"rule compile\n  command = c++ {' '.join(flags)} -MMD -MF $out.d -c -x c++ $in -o $out",
        "  depfile = $out.d",
        f"rule link\n  command = c++ -shared $in -L{library_paths()[0]} -ltorch_cpu -o $out",
        *(f"build {name}: compile {source}" for name, source in objects.items()),
        f"build emulator.so: link {' '.join(objects)}\n",
    ]
    (folder / "build.ninja").write_text("\n".join(lines))
    subprocess.run(["ninja", "-j1", "-C", folder], check=True)
    return folder / "emulator.so"


@pytest.fixture(scope="session")
def emulated_ops(pytestconfig):
    if not (CUDA_HOME and find_spec("cutlass_library")):
        pytest.skip("the emulator needs the headers of CUDA and of nvidia-cutlass")
    library = torch.library.Library("secinfer_emulated", "DEF")
    for name in OPS:
        library.define(str(getattr(kernels, name).default._schema).removeprefix("secinfer::"))
    torch.ops.load_library(build_emulator(pytestconfig.cache.mkdir("emulator")))
    yield torch.ops.secinfer_emulated  # noqa: PT022  (the schemas last only as long as `library`)


@pytest.fixture
def card():
    if not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    return Gpu(kernels, *find_devices("cuda"))


@pytest.fixture(params=["card", "emulated-sm_80", "emulated-sm_90a"])
def gpu(request, monkeypatch):
    if request.param == "card":
        return request.getfixturevalue("card")
    monkeypatch.setenv("SECINFER_EMULATE", request.param.removeprefix("emulated-"))
    return Gpu(request.getfixturevalue("emulated_ops"), CPU)
