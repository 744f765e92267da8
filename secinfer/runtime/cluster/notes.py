"""What parties say to each other outside the protocol itself. No secret travels in a note."""

from collections.abc import Callable
from types import UnionType
from typing import Annotated, Any, Literal, TypeAlias, TypeVar

import msgspec
from msgspec import Meta, Struct

from secinfer.errors import LinkError, ProtocolAbort, ResourceError, SecinferError
from secinfer.net.meter import BEGIN, END, Meter, Tally
from secinfer.net.watch import Farewell, Purpose
from secinfer.plan.codec import LARGEST_PLAN
from secinfer.plan.program import Plan
from secinfer.runtime.failure import LONGEST_REASON, is_out_of_memory
from secinfer.runtime.saved.model import LONGEST_MANIFEST

VERSION = 2
"""Of these notes, of every backend's messages, and of prepared material."""

LONGEST_GREETING = 4096  # bytes
MOST_PIECES = 1 << 14  # of prepared material, for one client at one worker
MOST_JOB_SAMPLES = 1 << 20  # of separate owners
MOST_TALLIES = 1 << 13  # so that two parties' fit in a note. Further steps' bytes count as BEGIN's
NONCE_BYTES = 16
_MICRO = 1e6

Piece: TypeAlias = Annotated[str, Meta(pattern=r"\A[0-9a-f]{32}\Z")]
"""The name of one sample's material, which is the same at every party."""

Pieces: TypeAlias = Annotated[list[Piece], Meta(max_length=2 * MOST_PIECES)]
Nonce: TypeAlias = Annotated[bytes, Meta(min_length=NONCE_BYTES, max_length=NONCE_BYTES)]
Count: TypeAlias = Annotated[int, Meta(ge=1)]
Counted: TypeAlias = Annotated[int, Meta(ge=0, le=1 << 53)]
Reason: TypeAlias = Annotated[str, Meta(max_length=LONGEST_REASON)]


class Versioned(Struct):
    """All that is read of a greeting before its version is known."""

    version: int


class Note(Struct, tag=True, frozen=True, forbid_unknown_fields=True):
    pass


class Hello(Note, frozen=True):
    """The first thing on every connection. A client that only asks for the public model has no digests."""

    version: int
    caller: str
    callee: str
    worker: int
    workers: int
    plan: str | None
    save: str | None
    client: str
    conversation: Nonce
    purpose: Purpose


class Welcome(Note, frozen=True):
    save: str
    manifest_bytes: Annotated[int, Meta(ge=1, le=LONGEST_MANIFEST)]
    plan_bytes: Annotated[int, Meta(ge=1, le=LARGEST_PLAN)]
    most_samples: Count  # in one request


class Refusal(Note, frozen=True):
    reason: Reason


class Describe(Note, frozen=True):
    """Asks for the manifest and the plan, which come over the data connection."""


class Start(Note, frozen=True):
    """Every server knows of the conversation now. The client has these pieces, so no other is of use."""

    pieces: Pieces
    terms: bytes | None = None  # a garbler's digest of the owners who will join


class Started(Note, frozen=True):
    missing: Pieces


class Infer(Note, frozen=True):
    """One part of a batch, with a piece for each sample or with none. Counters run on until the `last`."""

    samples: Count
    pieces: Pieces
    last: bool


class Prepare(Note, frozen=True):
    samples: Count
    planned: Count  # with those that will follow, so that a job that cannot fit is refused at its start
    nonce: Nonce


class Vote(Note, frozen=True):
    """The digest of the request that a server has heard, and its share in naming any new pieces."""

    request: bytes
    nonce: Nonce


class Done(Note, frozen=True):
    """A party's counters. Its bytes are the sum of its tallies, so the two cannot disagree."""

    tallies: Annotated[
        list[tuple[Annotated[int, Meta(ge=END)], Counted, Counted, Counted, Counted, bool]],
        Meta(max_length=MOST_TALLIES + 1),
    ]  # as in `Tally`, with whole microseconds
    depth: tuple[Counted, Counted]
    offline_wait: Counted

    @staticmethod
    def of(meter: Meter, withholds: Callable[[Tally], bool]) -> "Done":
        """Bytes are public. Seconds are told only of steps whose time depends on no secret."""
        tallies = [x.untimed() if withholds(x) else x for x in meter.tallies()[:MOST_TALLIES]]
        online = meter.bytes_sent[False] - sum(x.online_bytes for x in tallies)
        offline = meter.bytes_sent[True] - sum(x.offline_bytes for x in tallies)
        if online or offline:
            tallies.append(Tally(BEGIN, 0, 0, online, offline).untimed())
        waited = 0 if any(x.is_untimed for x in tallies) else meter.offline_wait
        told = [
            (step, round(working * _MICRO), round(waiting * _MICRO), online, offline, bool(untimed))
            for step, working, waiting, online, offline, untimed in tallies
        ]
        return Done(told, (meter.depth[False], meter.depth[True]), round(waited * _MICRO))

    @staticmethod
    def of_bytes(meter: Meter) -> "Done":
        return Done.of(meter, withholds=lambda tally: True)

    def meter(self, party: str, plan: Plan) -> Meter:
        tallies = [Tally(x[0], x[1] / _MICRO, x[2] / _MICRO, *x[3:]) for x in self.tallies]
        if any(x.step >= len(plan.steps) for x in tallies):
            raise ProtocolAbort(f"{party} reported on a step that the plan does not have")
        sent = [sum(x.online_bytes for x in tallies), sum(x.offline_bytes for x in tallies)]
        return Meter(party, sent, list(self.depth), self.offline_wait / _MICRO, tallies)


class Rest(Note, frozen=True):
    """The client has all that it asked for, so a server that is shutting down may go."""


class Join(Note, frozen=True):
    """An owner's first word to the garbler. One that supplies nothing names no number of samples."""

    terms: bytes
    samples: Annotated[int, Meta(ge=1, le=MOST_JOB_SAMPLES)] | None


class Meet(Note, frozen=True):
    """Every owner has come, and is to join that conversation at the evaluator."""

    conversation: Nonce
    samples: Annotated[int, Meta(ge=1, le=MOST_JOB_SAMPLES)]
    choice: bytes  # of labels, for each stretch of the plan


class Finished(Note, frozen=True):
    """The result's owner has every label of a job. The counters are each party's, without its seconds."""

    reports: Annotated[dict[str, Done], Meta(min_length=1)]


class MissingMaterial(LinkError):
    """A server does not have a piece that the client named."""


class Ending(Note, frozen=True):
    """A farewell. A party that hears one passes it on, so that all learn the first cause."""

    kind: Literal["left", "link", "missing", "resource", "abort"]
    reason: Reason

    @staticmethod
    def of(name: str, cause: BaseException) -> "Ending":
        """Which check failed, or what a crash said, could depend on secrets and is not told."""
        if isinstance(cause, Farewell):
            try:
                return decode(cause.peer, cause.note, Ending)
            except ProtocolAbort:
                return Ending("link", str(cause))
        if isinstance(cause, LinkError | ResourceError):
            kind = next(kind for kind, error in _ERRORS.items() if isinstance(cause, error))
            reason = str(cause) if str(cause).startswith(name) else f"{cause}, as {name} reports"
            return Ending(kind, reason[:LONGEST_REASON])
        if isinstance(cause, ProtocolAbort):
            return Ending("abort", f"{name} found that a party broke the protocol; its log says how")
        if is_out_of_memory(cause):
            return Ending("resource", f"{name} ran out of memory")
        return Ending("link", f"{name} failed; its log says where")

    def error(self) -> SecinferError:
        return _ERRORS[self.kind](printable(self.reason))


_ERRORS: dict[Any, type[SecinferError]] = {
    "missing": MissingMaterial,
    "resource": ResourceError,
    "abort": ProtocolAbort,
    "link": LinkError,
    "left": LinkError,
}

Expected = TypeVar("Expected")

encode = msgspec.msgpack.encode


def decode(peer: str, note: bytes, kind: type[Expected] | UnionType) -> Expected:
    try:
        return msgspec.msgpack.decode(note, type=kind)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise ProtocolAbort(f"{peer} sent a note that is malformed or out of turn") from error


def printable(text: str) -> str:
    """A peer's words, fit for a log or a terminal."""
    return "".join(letter if letter.isprintable() else "?" for letter in text)
