"""Turns whatever stopped a party into the one error that the caller sees."""

import torch

from secinfer.errors import LinkError, ResourceError, SecinferError

LONGEST_REASON = 2000  # characters
# Torch's CPU and pinned allocators, and any allocation inside an operator, raise a plain RuntimeError.
OUT_OF_MEMORY_SIGNS = (
    "DefaultCPUAllocator",
    "std::bad_alloc",
    "CUDA out of memory",
    "CUDA error: out of memory",
)
AFTERWARDS = "All the parties were stopped, and the next call starts them afresh."


def blame(
    party: str, reason: str, kind: type[SecinferError] = LinkError, then: str = AFTERWARDS
) -> SecinferError:
    return kind(f"{party} {reason[:LONGEST_REASON].rstrip('. ')}. {then}")


def explain(party: str, error: BaseException, then: str = AFTERWARDS) -> SecinferError:
    """An error that names the party. It keeps the type of a SecinferError."""
    if isinstance(error, SecinferError):
        failure = blame(party, f"failed: {error}", type(error), then)
    elif is_out_of_memory(error):
        failure = blame(party, f"ran out of memory: {error!r}", ResourceError, then)
    else:
        failure = blame(party, f"failed: {type(error).__name__}: {error}", then=then)
    failure.__cause__ = error
    return failure


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or any(
        sign in str(error) for sign in OUT_OF_MEMORY_SIGNS
    )
