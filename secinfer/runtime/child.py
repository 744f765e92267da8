"""One spawned server, as the operating system sees it."""

import os
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from multiprocessing import Pipe
from pathlib import Path

from secinfer.runtime.control import Channel

EXIT_SECONDS = 1.0  # from a process closing its channel to its exit status being there
LAST_WORDS = 1000  # bytes


class Child:
    """It runs a module, not a copy of the caller, so a script needs no `__main__` guard."""

    def __init__(self, name: str) -> None:
        with ExitStack() as on_error:
            ours, theirs = Pipe()
            on_error.enter_context(ours)
            with theirs:
                self._output = on_error.enter_context(tempfile.TemporaryFile(buffering=0))
                self._process = subprocess.Popen(
                    [sys.executable, "-P", "-m", "secinfer.runtime.party", name],
                    stdin=theirs.fileno(),
                    stdout=self._output,
                    stderr=self._output,
                    env=_environment(),
                    start_new_session=True,  # the terminal's Ctrl-C is for the caller alone
                )
            on_error.pop_all()
        self.channel = Channel(ours)

    def kill(self) -> None:
        """A server keeps nothing that it should save, and SIGKILL also ends one that is frozen."""
        self._process.kill()

    def reap(self) -> None:
        self._process.wait()

    def is_stopped(self) -> bool:
        """Whether a signal such as SIGSTOP holds it still, on systems that can tell."""
        with suppress(AttributeError, ChildProcessError):
            return os.waitid(os.P_PID, self._process.pid, os.WSTOPPED | os.WNOHANG | os.WNOWAIT) is not None
        return False

    def how_it_ended(self) -> str:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(EXIT_SECONDS)
        status = self._process.returncode
        if status is None:
            ending = "closed its control channel"
        elif status == -signal.SIGKILL:
            ending = "was killed by SIGKILL, perhaps for lack of memory"
        elif status < 0:
            ending = f"was killed by signal {-status} ({signal.strsignal(-status)})"
        else:
            ending = f"exited with status {status}"
        self._output.seek(max(0, self._output.seek(0, os.SEEK_END) - LAST_WORDS))
        printed = self._output.read().decode(errors="replace").strip()
        return f"{ending}, after printing:\n{printed}" if printed else ending

    def release(self) -> None:
        self._process.poll()  # after a fork, this tells Popen that the process is not ours to wait for
        self.channel.close()
        self._output.close()


def _environment() -> dict[str, str]:
    # This package's own folder comes last, in case the caller found it through a directory that it has left.
    folders = [*sys.path, str(Path(__file__).parents[2])]
    path = os.pathsep.join(str(Path(folder).absolute()) for folder in folders)
    return {**os.environ, "PYTHONPATH": path}
