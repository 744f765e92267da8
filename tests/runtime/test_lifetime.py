"""Servers end with the interpreter that started them, and belong to no other. Each test runs a script."""

import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

START = f"""
import os, signal, sys, threading, time
sys.path.insert(0, {str(Path(__file__).parents[2])!r})
import psutil, torch
from secinfer.runtime import Session
from tests.runtime.toy import *

plan = make_plan()
sessions = [Session(Solo(), launch) for launch in ("threads", "processes")]

def check():
    for session in sessions:
        assert torch.equal(session.run(plan, weights(), [batch(5)])[0].outputs[0], batch(5) + 10)
    return sorted(child.pid for child in psutil.Process().children())

servers = check()
print(*servers, flush=True)
"""


def run_script(rest, folder):
    """With no `__main__` guard, and from another directory. Gives the outcome and the servers' ids."""
    command = [sys.executable, "-W", "error::ResourceWarning", "-c", START + rest]
    outcome = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=200)
    assert outcome.stderr == ""
    servers = [int(pid) for pid in outcome.stdout.split()]
    assert len(servers) == 1
    return outcome.returncode, servers


def is_running(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def test_a_fork_starts_its_own_servers_and_exit_ends_them_all(tmp_path):
    script = """
import warnings
warnings.filterwarnings("ignore", ".*fork.*", DeprecationWarning)
if os.fork() == 0:
    own = check()
    sys.exit(len(own) != 1 or own == servers)
assert os.wait()[1] == 0
assert check() == servers
"""
    status, servers = run_script(script, tmp_path)
    assert status == 0
    assert not any(map(psutil.pid_exists, servers))


def test_busy_servers_end_when_their_parent_is_killed(tmp_path):
    script = """
threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGKILL)).start()
sessions[1].run(plan, weights(), [order(STALL)])
"""
    _, servers = run_script(script, tmp_path)
    deadline = time.monotonic() + 30
    while any(map(is_running, servers)) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not any(map(is_running, servers))
