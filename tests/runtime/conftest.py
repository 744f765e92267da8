import os
import tempfile
import threading

import psutil
import pytest


@pytest.fixture
def leftovers(tmp_path, monkeypatch, capfd):
    """A function that lists what has appeared since the test began. It must list nothing at the end."""
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))

    def held():
        descriptors = os.listdir("/dev/fd")  # noqa: PTH208
        files = [path for path in tmp_path.iterdir() if path.is_file()]
        return {*threading.enumerate(), *psutil.Process().children(), *descriptors, *files}

    before = held()
    yield lambda: held() - before
    assert not held() - before
    assert capfd.readouterr() == ("", "")
