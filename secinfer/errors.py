"""The errors that secinfer raises. Each says what happened, where, and what to do."""

from collections.abc import Sequence
from typing import Any


class SecinferError(Exception):
    """The base of every secinfer error."""


class UnsupportedModelError(SecinferError):
    """The model does something that cannot run securely. The message lists every such place."""


class PrecisionError(SecinferError):
    """No integer program meets the tolerance within the backend's widest ring."""


class RangeError(SecinferError):
    """An input or an activation left its declared range.

    `samples` lists the samples at fault. `output` is the model's output with zeros in their place, or
    None if the input was refused before anything ran.
    """

    def __init__(self, message: str, samples: Sequence[int] = (), output: Any = None) -> None:
        super().__init__(message)
        self.samples = list(samples)
        self.output = output


class ResourceError(SecinferError):
    """The job would not fit in memory, or its device cannot be used."""


class ProtocolAbort(SecinferError):
    """A party sent something that the protocol does not allow."""


class LinkError(SecinferError):
    """A party failed, fell silent or could not be reached."""


class FormatError(SecinferError):
    """Stored or transmitted data is not in the expected format."""
