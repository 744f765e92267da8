"""From a PyTorch model to one small float graph."""

from secinfer.frontend.signature import Signature
from secinfer.frontend.tracing import Traced, trace

__all__ = ["Signature", "Traced", "trace"]
