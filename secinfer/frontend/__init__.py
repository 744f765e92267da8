"""From a PyTorch model to one small float graph, and what it takes to add a lowering."""

from secinfer.frontend import affine
from secinfer.frontend.builder import Builder, Refusal, View
from secinfer.frontend.lowerings.registry import elementwise, lowers
from secinfer.frontend.signature import Signature
from secinfer.frontend.tracing import Traced, trace

__all__ = ["Builder", "Refusal", "Signature", "Traced", "View", "affine", "elementwise", "lowers", "trace"]
