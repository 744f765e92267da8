"""The protocols: each role's side of each plan operation."""

from secinfer.backends.base import Backend
from secinfer.backends.garbled.backend import Garbled
from secinfer.backends.mpc.quad.backend import Quad
from secinfer.backends.mpc.trio.backend import Trio
from secinfer.backends.tabula.backend import Tabula

BACKENDS: dict[str, type[Backend]] = {backend.name: backend for backend in (Trio, Quad, Garbled, Tabula)}
