"""Kills, partitions and a full disk, with every party in a network namespace of its own. It needs root.

python -m benchmarks.faults [BACKEND ...]

A client calls without pause, and refills its stock meanwhile. Every role notes a digest of each piece of
material that it is handed, so a second use shows whatever the runtime believes.
"""

import hashlib
import json
import logging
import random
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.torch
import torch
from torch import Tensor, nn

import secinfer
from benchmarks.hosts import Deployment, command
from benchmarks.table import Table
from secinfer.backends import BACKENDS
from secinfer.backends.base import Material

KILLS, PARTITIONS = 25, 2  # for each backend
STOCK, DISK_MB = 6, 64
HANG_SECONDS = 60


def note(path: Path, *facts: object) -> None:
    with path.open("a") as file:
        file.write(json.dumps(facts) + "\n")


def notes(path: Path) -> list[Any]:
    lines = path.read_text().splitlines(keepends=True) if path.exists() else []
    return [json.loads(line) for line in lines if line.endswith("\n")]


class Witness:
    """Stands before a role, and notes the material that it is about to use."""

    def __init__(self, role: Any, name: str, path: Path) -> None:
        self._role, self._name, self._path, self.prepare = role, name, path, role.prepare

    def infer(self, first: Any, prepared: Sequence[Material]) -> Any:
        for material in filter(None, prepared):
            note(self._path, self._name, hashlib.sha256(safetensors.torch.save(material)).hexdigest())
        return self._role.infer(first, prepared)


def witnessed(kind: Any, path: Path) -> Any:
    class Witnessed(kind):
        def client(self, *arguments: Any) -> Any:
            return Witness(super().client(*arguments), "client", path)

        def server(self, plan: Any, name: str, held: Any) -> Any:
            start = super().server(plan, name, held)
            return lambda links: Witness(start(links), name, path)

    return Witnessed


class Fault(NamedTuple):
    victim: str
    began: float
    ended: float


class Trial:
    def __init__(self, site: Deployment, data: Tensor, is_right: Callable[[Tensor, slice], bool]) -> None:
        self._site, self._data, self._is_right = site, data, is_right
        self._random = random.Random(0)
        self.calls, self.faults = site.folder / "calls", list[Fault]()
        self._processes = {name: self._start(name) for name in (*site.servers, "client")}
        self._await_result()

    def kill(self) -> None:
        victim = self._random.choice(list(self._processes))
        time.sleep(self._random.uniform(0, 0.2))
        began = time.monotonic()
        self._processes[victim].kill()
        self._processes[victim].join()
        time.sleep(self._random.uniform(0, 0.1))
        self._processes[victim] = self._start(victim)
        self._recover(victim, began)

    def partition(self, victim: str) -> None:
        host, began = victim if victim == "client" else f"{victim}-0", time.monotonic()
        self._site.cut(host)
        self._await(lambda start, end, outcome: end > began and outcome != "right")
        time.sleep(self._random.uniform(0, 2))
        self._site.mend(host)
        self._recover(victim, began)

    def fill_disk(self, victim: str) -> None:
        """Calls must go on, once the stock is used up too."""
        filler = self._site.folder / "material" / victim / "filler"
        complaints = (self._site.folder / "client.log").read_text().count("Refilling failed")
        with suppress(OSError), filler.open("wb", buffering=0) as file:
            while (self._site.folder / "client.log").read_text().count("Refilling failed") == complaints:
                with suppress(OSError):
                    file.write(bytes(1 << 20))
                    continue
                time.sleep(0.01)
        for _ in range(2 * STOCK):
            self._await_result()
        filler.unlink()

    def stop(self) -> None:
        self._processes["client"].kill()
        self._processes["client"].join()

    def _recover(self, victim: str, began: float) -> None:
        self.faults.append(Fault(victim, began, time.monotonic()))
        uses = self._site.folder.with_name("uses")
        before = len(notes(uses))
        self._await_result()
        self._await(lambda *call: len(notes(uses)) > before)  # so that the next fault meets material in use

    def _await_result(self) -> None:
        now = time.monotonic()
        self._await(lambda start, end, outcome: start > now and outcome in ("right", "wrong"))

    def _await(self, wanted: Callable[[float, float, str], bool]) -> None:
        deadline = time.monotonic() + HANG_SECONDS
        while not any(wanted(*call) for call in notes(self.calls)[-50:]):
            if time.monotonic() > deadline:
                raise RuntimeError(f"The client hangs. Its last calls: {notes(self.calls)[-3:]}")
            time.sleep(0.03)

    def _start(self, name: str) -> Any:
        if name == "client":
            return self._site.fork(name, self._call_for_ever, self._site.folder / "client.log")
        return self._site.serve(name)

    def _call_for_ever(self) -> None:
        logging.basicConfig()
        secure = secinfer.connect(self._site.cluster, model=self._site.folder / "client", stock=STOCK)
        while True:
            first = random.randrange(len(self._data) - 3)
            part, start = slice(first, first + random.randint(1, 3)), time.monotonic()
            try:
                outcome = "right" if self._is_right(secure(self._data[part]), part) else "wrong"
            except secinfer.SecinferError as error:
                outcome = f"{type(error).__name__}: {error}"
            note(self.calls, start, time.monotonic(), outcome)
            time.sleep(random.uniform(0, 0.02) if outcome == "right" else 0.05)


def run(backend: str, folder: Path) -> dict[str, object]:
    torch.manual_seed(0)
    model, data = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 4)).eval(), torch.randn(64, 8)
    with secinfer.compile(model, data, backend=backend) as local:
        local.save(folder / "model")
        expected, exact = local.simulate(data), not BACKENDS[backend]().rounds_at_random
        for size in 1, 2, 3:  # so that every forked party finds its circuits compiled
            local.prepare(size)
            local(data[:size])
            local(data[:size])
    BACKENDS[backend] = witnessed(BACKENDS[backend], folder / "uses")

    def is_right(y: Tensor, part: slice) -> bool:
        return torch.allclose(y, expected[part], rtol=0, atol=0 if exact else 0.1)

    with ExitStack() as mounts, Deployment(folder / "site", folder / "model") as site:
        for name in (victims := ["client", site.servers[-1]]):
            (disk := site.folder / "material" / name).mkdir(parents=True)
            command(f"mount -t tmpfs -o size={DISK_MB}m tmpfs {disk}")
            mounts.callback(command, f"umount {disk}")
        trial = Trial(site, data, is_right)
        for _ in range(KILLS):
            trial.kill()
        for name in victims[:PARTITIONS]:
            trial.partition(name)
            trial.fill_disk(name)
        trial.stop()
    return judge(notes(trial.calls), trial.faults, Counter(map(tuple, notes(folder / "uses"))))


def judge(calls: list[Any], faults: list[Fault], uses: Counter[tuple[str, str]]) -> dict[str, object]:
    waits, unexplained = [], 0
    for start, end, outcome in (call for call in calls if call[2] not in ("right", "wrong")):
        causes = [fault for fault in faults if fault.began < end and start < fault.ended]
        names = ["server" if fault.victim == "client" else fault.victim for fault in causes]
        if outcome.startswith("LinkError") and any(name in outcome for name in names):
            waits.append(end - max(start, causes[0].began))
        else:
            unexplained += 1
            print(f"Unexplained: {outcome}", file=sys.stderr)
    outcomes = Counter(outcome for *_, outcome in calls)
    return {
        "right results": outcomes["right"],
        "wrong": outcomes["wrong"],
        "errors naming the party": len(waits),
        "slowest, s": f"{max(waits, default=0):.1f}",
        "other errors": unexplained,
        "pieces used": len(uses),
        "used twice": sum(count > 1 for count in uses.values()),
    }


if __name__ == "__main__":
    torch.set_num_threads(1)
    table = Table()
    for backend in sys.argv[1:] or list(BACKENDS):
        with tempfile.TemporaryDirectory() as folder:
            table.row({"backend": backend, **run(backend, Path(folder))})
