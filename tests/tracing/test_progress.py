import io
import sys
import threading

import pytest

import secinfer
from secinfer.display import progress as bars
from secinfer.display import screens
from secinfer.display.progress import progress
from secinfer.runtime import session
from tests.deploy.clusters import eventually
from tests.deploy.conftest import saved  # noqa: F401
from tests.deploy.models import inputs


class Terminal(io.StringIO):
    def isatty(self):
        return True


def ticking():
    return any(thread.name == "secinfer-progress" for thread in threading.enumerate())


@pytest.fixture
def watch(monkeypatch):
    """Makes standard error a terminal. Pytest would undo that between a fixture and its test."""
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(bars, "_TICK_SECONDS", 0.005)

    def start(quiet_seconds=0):
        monkeypatch.setattr(bars, "QUIET_SECONDS", quiet_seconds)
        monkeypatch.setattr(sys, "stderr", terminal := Terminal())
        return terminal

    yield start
    eventually(lambda: not ticking())


def test_a_pipe_gets_nothing_and_no_thread(monkeypatch, capfd):
    monkeypatch.setattr(bars, "QUIET_SECONDS", 0)
    with progress("Counting", 3):
        assert not ticking()
    assert capfd.readouterr() == ("", "")


def test_a_short_job_shows_nothing(watch):
    terminal = watch(quiet_seconds=1000)
    with progress("Short"):
        assert bars._board._lines() == []
    assert not terminal.getvalue()


def test_a_bar_is_drawn_and_then_erased_by_ctrl_c(watch):
    terminal = watch()

    def work():
        with progress("[red]Outer\x1b"), progress("Inner", 4) as job:
            job.advance()
            eventually(lambda: r"[red]Outer\x1b: inner  25%  1/4" in terminal.getvalue())
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        work()
    assert sys.stderr is terminal
    last = terminal.getvalue().rpartition("1/4")[2]
    assert "\x1b[?25h" in last  # the cursor is back
    assert last.endswith("\x1b[2K")


def test_a_title_stays_text_in_a_notebook():
    assert "<b>" not in screens._as_html(screens.Line("<b>", 0.5, "", bars.timedelta()))


@pytest.mark.parametrize("backend", ["trio", "garbled", "tabula"])
def test_a_single_sample_moves_the_bar(saved, monkeypatch, backend):  # noqa: F811
    seen, enter = [], secinfer.net.links.Links.enter

    def noting(links, step):
        enter(links, step)
        if links.name == secure.backend.servers[-1]:
            seen.append(secure._session._running.servers.samples_done()[-1])

    with secinfer.load(saved(backend)) as secure:
        monkeypatch.setattr(session.Links, "enter", noting)
        secure(inputs(1))
    assert any(0 < done < 1 for done in seen)
    assert (seen[0], max(seen), seen[-1]) == (0, 1, 1)
