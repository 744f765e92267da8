"""Lets several threads of one party share its links, with no tags on the messages.

The threads stand in a line, and only the first may act. Who acts next depends only on the actions so far,
never on timing. So if each thread makes the same calls at every party, all parties use their links in the
same order, just as if they had one thread each.
"""

import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from torch import Tensor

from secinfer.net.links import Links

ACTIVE = 2
"""So many threads alternate at the head of the line: one computes while the other's messages travel."""

_BACK = sys.maxsize


class Abandoned(Exception):
    """Another thread in the line has failed."""


class Line:
    def __init__(self) -> None:
        self._places: list[object] = []
        self._changed = threading.Condition()
        self._abandoned = False

    def form(self, members: Sequence[object]) -> None:
        self._places = list(members)

    def abandon(self) -> None:
        """Make every turn raise from now on."""
        with self._changed:
            self._abandoned = True
            self._changed.notify_all()

    @contextmanager
    def turn(self, member: object, *, then: int | None) -> Iterator[None]:
        """Wait to be first, act, then go behind so many others, or leave. With no line, just act."""
        with self._changed:
            self._changed.wait_for(lambda: self._abandoned or not self._places or self._places[0] is member)
            if self._abandoned:
                raise Abandoned
        yield
        with self._changed:
            if self._places:
                del self._places[0]
                if then is not None:
                    self._places.insert(then, member)
                self._changed.notify_all()


class TurnLinks(Links):
    """One thread's share of the links, whose own meter does the counting."""

    def __init__(self, links: Links, line: Line) -> None:
        super().__init__(links.name)
        self._links, self._line = links, line

    def exchange(
        self, sends: Mapping[str, Tensor], receives: Mapping[str, int], *, offline: bool = False
    ) -> dict[str, Tensor]:
        """A party with nothing to send or receive must still call this when the others do."""
        with self._line.turn(self, then=ACTIVE - 1):
            return self._links.exchange(sends, receives, offline=offline)

    def step_aside(self) -> None:
        """Go to the back of the line, so as to hold nobody up while waiting for something else."""
        with self._line.turn(self, then=_BACK):
            pass

    def leave(self) -> None:
        with self._line.turn(self, then=None):
            pass
