"""Builds the kernels against torch's stable ABI, so one binary serves every torch from 2.11 on.

The CUDA kernels are built too if there are nvcc and a GPU. SECINFER_CUDA=1 or 0 overrules that.
SECINFER_SANITIZE=1 is for scripts/sanitize.sh.
"""

import os
from importlib.util import find_spec
from pathlib import Path

import torch
from setuptools import Extension, setup
from torch.utils.cpp_extension import CUDA_HOME, BuildExtension, CppExtension, CUDAExtension

CUTLASS = "nvidia-cutlass>=4.2,<5"
COMMON_FLAGS = ["-std=c++17", "-O3", "-DTORCH_TARGET_VERSION=0x020b000000000000"]
# Ampere and Ada run the first. Hopper runs the second, and later cards compile the first's PTX.
TARGETS = ["-gencode=arch=compute_80,code=[sm_80,compute_80]", "-gencode=arch=compute_90a,code=sm_90a"]
SANITIZERS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
# Python's own flags make signed overflow wrap, and UBSan would then not look for it.
SANITIZED = [*SANITIZERS, "-fno-wrapv", "-fstrict-overflow", "-O1", "-g1"]


def files(folder: str, pattern: str) -> list[str]:
    return sorted(map(str, Path(folder).rglob(pattern)))


def wants_cuda() -> bool:
    has_nvcc = CUDA_HOME is not None and Path(CUDA_HOME, "bin", "nvcc").exists()
    match os.environ.get("SECINFER_CUDA", ""):
        case "":
            return has_nvcc and torch.cuda.is_available()
        case "0":
            return False
        case "1" if has_nvcc:
            return True
        case "1":
            raise SystemExit("SECINFER_CUDA=1 needs a CUDA build of torch, and nvcc on PATH or in CUDA_HOME.")
        case other:
            raise SystemExit(f"SECINFER_CUDA must be 0 or 1, not {other!r}.")


def cutlass_headers() -> Path | None:
    package = find_spec("cutlass_library")
    return Path(package.origin).parent / "source" / "include" if package and package.origin else None


def cpu_kernels() -> Extension:
    sanitizing = SANITIZED if os.environ.get("SECINFER_SANITIZE") == "1" else []
    return CppExtension(
        "secinfer._kernels",
        sources=files("csrc", "*.cpp"),
        depends=files("csrc", "*.h"),
        include_dirs=[str(Path("csrc").resolve())],
        extra_compile_args=[*COMMON_FLAGS, "-Wall", "-fvisibility=hidden", *(sanitizing or ["-g0"])],
        extra_link_args=sanitizing,
        py_limited_api=True,
    )


def cuda_kernels() -> Extension:
    headers = ["cuda", "csrc", cutlass_headers()]
    return CUDAExtension(
        "secinfer._cuda_kernels",
        sources=files("cuda", "*.cu"),
        depends=files("cuda", "*.h") + files("csrc", "*.h"),
        include_dirs=[str(Path(folder).resolve()) for folder in headers if folder],
        extra_compile_args={
            "nvcc": [*COMMON_FLAGS, *TARGETS, "-DUSE_CUDA", "-Xcompiler=-fvisibility=hidden"],
            "cxx": [],
        },
        py_limited_api=True,
    )


class Build(BuildExtension):
    def run(self) -> None:
        if CUDA and not cutlass_headers():
            raise SystemExit(f"The CUDA kernels need CUTLASS's headers: pip install --no-deps '{CUTLASS}'")
        super().run()


CUDA = wants_cuda()
setup(
    ext_modules=[cpu_kernels(), cuda_kernels()] if CUDA else [cpu_kernels()],
    # An isolated build asks for this before it compiles, so only a CUDA build downloads CUTLASS.
    setup_requires=[CUTLASS] if CUDA and not cutlass_headers() else [],
    cmdclass={"build_ext": Build},
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
