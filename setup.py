"""Builds the C++ kernels against torch's stable ABI, so one binary serves every torch from 2.11 on."""

from pathlib import Path

from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CppExtension

setup(
    ext_modules=[
        CppExtension(
            "secinfer._kernels",
            sources=sorted(map(str, Path("csrc").rglob("*.cpp"))),
            depends=sorted(map(str, Path("csrc").rglob("*.h"))),
            include_dirs=[str(Path("csrc").resolve())],
            extra_compile_args=[
                "-std=c++17",
                "-O3",
                "-g0",
                "-Wall",
                "-fvisibility=hidden",
                "-DTORCH_TARGET_VERSION=0x020b000000000000",
            ],
            py_limited_api=True,
        )
    ],
    cmdclass={"build_ext": BuildExtension},
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
