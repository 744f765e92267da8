"""Times one model, under one setting, through each way in."""

import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor

import secinfer
from benchmarks.deployment import on_loopback
from benchmarks.floors import work
from benchmarks.floors.cases import CASES, SETTINGS, Case
from benchmarks.floors.rates import MEMORY, TLS
from benchmarks.timing import timed
from secinfer.ops.library import instruction_set
from secinfer.plan.program import Plan

_MOST_REPEATS, _ENOUGH_SECONDS = 20, 1.0
_FIRST_EXPORT = "import onnx, torch; torch.export.export(torch.nn.ReLU(), (torch.ones(2),))"


class Timing(NamedTuple):
    seconds: float
    needs: work.Needs
    not_ours: float = 0.0


class Subject(ExitStack):
    """Each public method is a way in. The model is compiled when the first needs it."""

    def __init__(self, case: Case, options: dict[str, Any]) -> None:
        super().__init__()
        self._model, self._data, self._options = case.model(), case.data(), options
        self._folder = Path(self.enter_context(TemporaryDirectory()))
        self._phases: dict[int, tuple[float, float]] = {}

    def compile(self) -> Timing:
        _, seconds, exporting = self._compiled
        return Timing(seconds, work.calibrating(self._plan, len(self._data)), exporting)

    def simulate(self, batch: int) -> Timing:
        return Timing(_best(self._secure.simulate, self._batch(batch)), work.simulating(self._plan, batch))

    def report(self, batch: int) -> Timing:
        return Timing(_best(self._secure.report, self._batch(batch)), work.calibrating(self._plan, batch))

    def first_call(self, batch: int) -> Timing:
        _, seconds = timed(partial(self._secure, self._batch(batch)))
        return Timing(seconds, self._needs(batch) + work.dealing(self._secure.backend, self._plan))

    def call(self, batch: int) -> Timing:
        return Timing(_best(self._secure, self._batch(batch)), self._needs(batch))

    def avx2(self, batch: int) -> Timing:
        """Without VAES or AVX-512, against the same floor."""
        with instruction_set("avx2"):
            return self.call(batch)

    def prepare(self, batch: int) -> Timing:
        return Timing(self._in_phases(batch)[0], self._needs(batch, phase="offline"))

    def prepared(self, batch: int) -> Timing:
        return Timing(self._in_phases(batch)[1], self._needs(batch, phase="online"))

    def processes(self, batch: int) -> Timing:
        return Timing(_best(self._spawned, self._batch(batch)), self._needs(batch, TLS))

    def connect(self, batch: int) -> Timing:
        with secinfer.connect(self._cluster, wait=120) as served:
            return Timing(_best(served, self._batch(batch)), self._needs(batch, TLS))

    def command_infer(self, batch: int) -> Timing:
        needs = self.connect(batch).needs  # which leaves the servers warm
        words = "infer", self._cluster, self._file(self._batch(batch)), "--out", self._folder / "y.npy"
        return Timing(_python("-m", "secinfer", *words), needs, _python("-c", "import torch"))

    def command_compile(self) -> Timing:
        words = "compile", self._model, "--calibration", self._file(self._data), "--out", self._folder / "out"
        _, needs, exporting = self.compile()
        needs += work.dealing(self._secure.backend, self._plan)
        return Timing(_python("-m", "secinfer", *words), needs, _python("-c", _FIRST_EXPORT) + exporting)

    @cached_property
    def _compiled(self) -> tuple[secinfer.SecureModule, float, float]:
        with _timing_exports() as exports:
            secure, seconds = timed(lambda: secinfer.compile(self._model, self._data, **self._options))
        return self.enter_context(secure), seconds, min(exports, default=0.0)

    @property
    def _secure(self) -> secinfer.SecureModule:
        return self._compiled[0]

    @property
    def _plan(self) -> Plan:
        return self._secure.public_plan()[1]

    @cached_property
    def _saved(self) -> Path:
        self._secure.save(saved := self._folder / "model")
        return saved

    @cached_property
    def _spawned(self) -> secinfer.SecureModule:
        return self.enter_context(secinfer.load(self._saved, launch="processes"))

    @cached_property
    def _cluster(self) -> Path:
        return self.enter_context(on_loopback(self._saved))[0]

    def _batch(self, samples: int) -> Tensor:
        return self._data[torch.arange(samples) % len(self._data)]

    def _file(self, x: Tensor) -> Path:
        np.save(path := self._folder / "x.npy", x.numpy())
        return path

    def _needs(self, batch: int, transport: str = MEMORY, phase: str | None = None) -> work.Needs:
        return work.running(self._secure.backend, self._plan, batch, transport, phase)

    def _in_phases(self, batch: int) -> tuple[float, float]:
        """The best times to prepare, and to use up what was prepared."""
        if batch not in self._phases:
            steps = partial(self._secure.prepare, batch), partial(self._secure, self._batch(batch))
            preparing, calling = zip(*([timed(step)[1] for step in steps] for _ in _repeats()), strict=True)
            self._phases[batch] = min(preparing), min(calling)
        return self._phases[batch]


@torch.no_grad()
def time_model(model: str, ways: dict[str, list[str]]) -> dict[tuple[str, str], Timing]:
    torch.manual_seed(0)
    secinfer.compile(torch.nn.Linear(2, 2).eval(), torch.eye(2))  # torch.export imports much on first use
    timings = {}
    for setting, listed in ways.items():
        with Subject(CASES[model], SETTINGS[setting]) as subject:
            for way in listed:
                method, *batch = way.split(":")
                timings[setting, way] = getattr(subject, method)(*map(int, batch))
    return timings


def _repeats() -> Iterator[None]:
    """One to warm up, and at least two more."""
    yield
    deadline = time.perf_counter() + _ENOUGH_SECONDS
    for repeat in range(_MOST_REPEATS):
        if repeat < 2 or time.perf_counter() < deadline:
            yield


def _best(function: Callable[[Tensor], object], x: Tensor) -> float:
    return min(timed(partial(function, x))[1] for _ in _repeats())


def _python(*words: object) -> float:
    command = [sys.executable, *map(str, words)]
    return timed(lambda: subprocess.run(command, check=True, capture_output=True))[1]


@contextmanager
def _timing_exports() -> Iterator[list[float]]:
    """The seconds of each `torch.export.export` that succeeds meanwhile."""
    export, durations = torch.export.export, []

    def timed_export(*args: Any, **kwargs: Any) -> torch.export.ExportedProgram:
        program, seconds = timed(lambda: export(*args, **kwargs))
        durations.append(seconds)
        return program

    with patch.object(torch.export, "export", timed_export):
        yield durations
