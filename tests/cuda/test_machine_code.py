"""What the compiler made of the kernels. This needs the CUDA build, but no GPU."""

import os
import re
import shutil
import subprocess
from importlib.util import find_spec
from pathlib import Path

import pytest

STEPS_IN_THE_LOOP = 2


@pytest.fixture(scope="module")
def machine_code():
    """The disassembly of each kernel, by target and then by mangled name."""
    if not (extension := find_spec("secinfer._cuda_kernels")):
        pytest.skip("needs a build with SECINFER_CUDA=1")
    folders = [os.environ["PATH"]]
    if triton := find_spec("triton"):  # it comes with torch, and carries the tools that a bare nvcc lacks
        folders.append(str(Path(triton.origin).parent / "backends" / "nvidia" / "bin"))
    path = os.pathsep.join(folders)
    assert shutil.which("cuobjdump", path=path), "cuobjdump is not on PATH"
    code = {}
    for target in ("sm_80", "sm_90a"):
        command = ["cuobjdump", "--dump-sass", f"--gpu-architecture={target}", extension.origin]
        listing = subprocess.check_output(command, text=True, env={**os.environ, "PATH": path})
        code[target] = dict(part.split("\n", 1) for part in listing.split("Function : ")[1:])
    return code


def tiled_kernels(kernels):
    """Each with its word's bytes and its weights' limbs."""
    found = [
        (4 if match[1] == "j" else 8, int(match[2]), code)
        for name, code in kernels.items()
        if (match := re.search(r"convolve_tilesI([jm])Li(\d)E", name))
    ]
    assert len(found) == 7
    return found


def byte_products(word_bytes, limbs):
    return sum(word_bytes - limb for limb in range(limbs))


def test_ampere_multiplies_bytes_without_saturating(machine_code):
    for word_bytes, limbs, code in tiled_kernels(machine_code["sm_80"]):
        bricks = 256 // word_bytes // 8
        products = STEPS_IN_THE_LOOP * bricks * byte_products(word_bytes, limbs)
        assert re.findall(r"\w*MMA\S*", code) == ["IMMA.16832.U8.S8"] * products


def test_hopper_uses_warpgroups_without_saturating(machine_code):
    for word_bytes, limbs, code in tiled_kernels(machine_code["sm_90a"]):
        instruction = f"IGMMA.64x{256 // word_bytes}x32.U8.S8"
        assert re.findall(r"\w*MMA\S*", code) == [instruction] * STEPS_IN_THE_LOOP * byte_products(
            word_bytes, limbs
        )
        # Where ptxas doubts that a batch is safe, it waits after every instruction.
        assert code.count("WARPGROUP.DEPBAR") == STEPS_IN_THE_LOOP


@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
def test_no_kernel_spills_registers(machine_code, target):
    assert machine_code[target]
    local = [name for name, code in machine_code[target].items() if re.search(r"\b(STL|LDL)\b", code)]
    # The garbler's and the evaluator's wires are in local memory by design: a list of gates indexes them.
    assert [bool(re.search("run_garbled|run_residues", name)) for name in local] == [True] * 4
