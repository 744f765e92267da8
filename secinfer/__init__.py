"""Private inference for unmodified PyTorch models."""

from secinfer import garbling, testing
from secinfer.backends.garbled.backend import Garbled
from secinfer.backends.mpc.quad.backend import Quad
from secinfer.backends.mpc.trio.backend import Trio
from secinfer.backends.tabula.backend import Tabula
from secinfer.compiler import compile
from secinfer.errors import (
    FormatError,
    LinkError,
    PrecisionError,
    ProtocolAbort,
    RangeError,
    ResourceError,
    SecinferError,
    UnsupportedModelError,
)
from secinfer.loading import connect, load
from secinfer.module import SecureModule
from secinfer.net.shaping import Network
from secinfer.quant.schemes import ScaleQuant, SimpleQuant
from secinfer.reports.comparison import Comparison, compare
from secinfer.reports.report import Report
from secinfer.runtime import Breakdown, Cost, Preparation, Run

__version__ = "0.1.0"

__all__ = [
    "Breakdown",
    "Comparison",
    "Cost",
    "FormatError",
    "Garbled",
    "LinkError",
    "Network",
    "PrecisionError",
    "Preparation",
    "ProtocolAbort",
    "Quad",
    "RangeError",
    "Report",
    "ResourceError",
    "Run",
    "ScaleQuant",
    "SecinferError",
    "SecureModule",
    "SimpleQuant",
    "Tabula",
    "Trio",
    "UnsupportedModelError",
    "compare",
    "compile",
    "connect",
    "garbling",
    "load",
    "testing",
]
