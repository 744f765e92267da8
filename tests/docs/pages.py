"""The manual's pages, and a reader who types in each snippet. docs/development.md has the rules."""

import os
import random
import re
import shlex
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
MARKDOWN = MarkdownIt().enable("table")

_NOT_RUN = re.compile(r"<!-- not run: (.+) -->\s*")
_PORTS = 8  # more than any page's cluster takes


class Block(NamedTuple):
    page: Path
    line: int
    language: str
    code: str
    excuse: str | None  # why it cannot be run

    def __str__(self):
        return f"{self.page.name}:{self.line}"

    def compiled(self):
        """With the page's own line numbers, so that a traceback shows the page."""
        return compile("\n" * self.line + self.code, self.page, "exec")


def blocks_of(page):
    blocks, excuse = [], None
    for token in MARKDOWN.parse(page.read_text(encoding="utf-8")):
        if token.type in ("fence", "code_block"):
            blocks.append(Block(page, token.map[0] + 1, token.info, token.content, excuse))
        excuse = found[1] if token.type == "html_block" and (found := _NOT_RUN.match(token.content)) else None
    return blocks


class Shell(ExitStack):
    """One bash in the current folder, whose background jobs last from block to block and end with it."""

    def __init__(self):
        super().__init__()
        self._log, self._port = Path("shell.log").absolute(), free_ports()
        # The command of this checkout and this interpreter, whichever is installed.
        (command := Path("bin", "secinfer").absolute()).parent.mkdir()
        command.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m secinfer "$@"\n')
        command.chmod(0o755)
        path = os.pathsep.join([str(command.parent), str(Path(sys.executable).parent), os.environ["PATH"]])
        self._bash = self.enter_context(
            subprocess.Popen(
                ["bash", "-e", "-o", "pipefail"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
                env=os.environ | {"PATH": path, "PYTHONPATH": str(ROOT)},
                start_new_session=True,
            )
        )
        self.callback(self._stop)

    def run(self, block):
        Path("block.sh").write_text(block.code.replace("--port 7700", f"--port {self._port}"))
        log = shlex.quote(str(self._log))
        print(f"source ./block.sh >>{log} 2>&1 </dev/null; echo done", file=self._bash.stdin, flush=True)
        assert self._bash.stdout.readline() == "done\n", f"{block} failed:\n{self._log.read_text()}"

    def _stop(self):
        with suppress(ProcessLookupError):
            os.killpg(self._bash.pid, signal.SIGKILL)


def free_ports():
    """The first of a row, below those that the system hands to other tests."""
    while True:
        first = random.SystemRandom().randrange(20_000, 30_000)
        with suppress(OSError), ExitStack() as stack:
            for port in range(first, first + _PORTS):
                stack.enter_context(socket.create_server(("127.0.0.1", port)))
            return first
