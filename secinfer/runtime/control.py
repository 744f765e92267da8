"""The private channel between the caller and a process that it spawned. No secret travels here.

Each message is one of the dataclasses below, as bounded JSON. A plan follows its message in its own form.
"""

import json
import threading
from dataclasses import asdict, dataclass
from multiprocessing.connection import Connection
from typing import Any, TypeAlias, TypeVar, get_args

from secinfer import errors
from secinfer.errors import FormatError, SecinferError
from secinfer.net.links import PeerLost
from secinfer.net.meter import Meter
from secinfer.plan import codec
from secinfer.runtime.serve import Command, Install

LONGEST_MESSAGE = 1 << 24  # bytes
HEARTBEAT_SECONDS = 0.5


@dataclass(frozen=True)
class Setup:
    """The first thing that a server hears: the backend's class and fields, and its share of the cores."""

    module: str
    backend: str
    options: dict[str, Any]
    threads: int


@dataclass(frozen=True)
class Listening:
    certificate: str
    port: int


@dataclass(frozen=True)
class Roster:
    """Every party's certificate, and every server's port."""

    certificates: dict[str, str]
    ports: dict[str, int]


@dataclass(frozen=True)
class Heartbeat:
    samples_done: float


@dataclass(frozen=True)
class Failed:
    kind: str
    message: str

    @staticmethod
    def of(failure: SecinferError) -> "Failed":
        return Failed(next(k.__name__ for k in type(failure).__mro__ if k in _ERRORS.values()), str(failure))

    def __post_init__(self) -> None:
        if self.kind not in _ERRORS:
            raise ValueError("it names no known error")

    def error(self) -> SecinferError:
        return _ERRORS[self.kind](self.message)


Message: TypeAlias = Setup | Listening | Roster | Heartbeat | Failed | Meter | Command
Expected = TypeVar("Expected", bound=Message)

_MESSAGES: dict[str, type[Message]] = {kind.__name__: kind for kind in get_args(Message)}
_ERRORS: dict[str, type[SecinferError]] = {
    kind.__name__: kind
    for kind in (*vars(errors).values(), PeerLost)
    if isinstance(kind, type) and issubclass(kind, SecinferError)
}


def encode(message: Message) -> list[bytes]:
    """A message's frames."""
    if isinstance(message, Install):
        return [json.dumps(["Install", {**vars(message), "plan": None}]).encode(), codec.encode(message.plan)]
    if isinstance(message, Meter):
        counted = {name: getattr(message, name) for name in ("party", "bytes_sent", "depth", "offline_wait")}
        return [json.dumps(["Meter", {**counted, "settled": message.tallies()}]).encode()]
    return [json.dumps([type(message).__name__, asdict(message)]).encode()]


class Channel:
    """Any thread may send, and one receives. If the other end has gone, they raise OSError or EOFError."""

    def __init__(self, connection: "Connection[Any, Any]") -> None:
        self._connection = connection  # for its byte methods only: `send` and `recv` would pickle
        self._sending = threading.Lock()

    def send(self, frames: list[bytes]) -> None:
        with self._sending:
            for frame in frames:
                self._connection.send_bytes(frame)

    def wait(self, seconds: float) -> bool:
        """Whether a message, or the end, came in that time."""
        return self._connection.poll(seconds)

    def receive(self) -> Message:
        try:
            kind, fields = json.loads(self._connection.recv_bytes(LONGEST_MESSAGE))
            if kind == "Install":
                fields["plan"] = codec.decode(self._connection.recv_bytes(codec.LARGEST_PLAN))
            return _MESSAGES[kind](**fields)
        except (KeyError, RecursionError, TypeError, ValueError) as error:
            raise FormatError(f"a control message is malformed: {error!r}") from error

    def expect(self, kind: type[Expected]) -> Expected:
        message = self.receive()
        if not isinstance(message, kind):
            raise FormatError(f"a {type(message).__name__} message came in place of {kind.__name__}")
        return message

    def close(self) -> None:
        self._connection.close()
