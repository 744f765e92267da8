"""Saves the tiny model once for each backend, as the fixtures of the present format.

python -m tests.deploy.make_fixtures

Later versions must load and run every folder here. So once a format is released, leave its folder as it is.
"""

from pathlib import Path

from safetensors.torch import save_file

from secinfer.backends import BACKENDS
from secinfer.runtime.saved.model import FORMAT
from tests.deploy.models import compiled, inputs

FIXTURES = Path(__file__).with_name("fixtures")

if __name__ == "__main__":
    for backend in BACKENDS:
        compiled(backend).save(folder := FIXTURES / f"format{FORMAT}-{backend}")
        save_file({"x": (x := inputs(4)), "y": compiled(backend).simulate(x)}, folder / "example.safetensors")
