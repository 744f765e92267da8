"""The caller's hold on one set of running servers, however they were launched."""

import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from queue import SimpleQueue

from secinfer.backends.base import Backend
from secinfer.errors import SecinferError
from secinfer.net.links import Links, PeerLost
from secinfer.net.meter import Meter
from secinfer.runtime.interrupts import uninterrupted
from secinfer.runtime.serve import Command
from secinfer.runtime.tracebacks import forget

CAUSE_SECONDS = 1.0  # how long a broken link waits for news of what broke it
STOP_SECONDS = 5.0  # how long to wait for a thread, which cannot be killed, to come out of a kernel


class Servers(ABC):
    """They serve until the first failure, which halts them all. Making one starts nothing."""

    links: Links  # the client's, once started

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._threads: list[threading.Thread] = []
        self._answers: SimpleQueue[Meter | SecinferError] = SimpleQueue()
        self._failures: list[SecinferError] = []
        self._failed = threading.Event()

    @abstractmethod
    def start(self) -> None:
        """Start the servers and link them. If this raises, `stop` still cleans up."""

    @abstractmethod
    def tell(self, command: Command) -> None:
        """Give every server a command, and do not wait for it to be done."""

    @abstractmethod
    def samples_done(self) -> list[float]:
        """How far each server has come in the call. Any thread may ask."""

    @abstractmethod
    def release(self) -> None:
        """Let go of what this process holds, and leave the servers alone: all that a forked child may do."""

    @abstractmethod
    def _halt(self) -> None:
        """Make every server end, and wake the client. This may be called often, from any thread."""

    def answers(self) -> list[Meter]:
        """Wait until every server has answered."""
        meters = []
        for _ in self._backend.servers:
            answer = self._answers.get()
            if isinstance(answer, SecinferError):
                raise answer
            meters.append(answer)
        return meters

    def fail(self, failure: SecinferError) -> SecinferError:
        """Halt the servers, and give the failure that came first."""
        if isinstance(failure, PeerLost):
            self._failed.wait(CAUSE_SECONDS)
        self._failures.append(failure)
        self._failed.set()
        self._answers.put(failure)
        self._halt()
        return self._failures[0]

    def stop(self) -> None:
        """End the servers and wait for them. The garbage collector may call this, in any thread."""
        with uninterrupted():
            self._failed.set()
            self._halt()
            deadline = time.monotonic() + STOP_SECONDS
            for thread in self._threads:
                if thread is not threading.current_thread():
                    thread.join(deadline - time.monotonic())
            self.release()
            for failure in self._failures:
                forget(failure)  # or a server's frames, which lead back here, would keep its material

    def _start_thread(self, server: str, work: Callable[[str], None]) -> None:
        # Python waits for threads that are not daemons before it runs the finalizer that would stop them.
        thread = threading.Thread(target=work, args=(server,), name=f"secinfer-{server}", daemon=True)
        thread.start()
        self._threads.append(thread)
