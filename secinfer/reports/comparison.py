"""`secinfer.compare`: one model on several backends."""

import itertools
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields
from typing import TYPE_CHECKING, Any

from torch import Tensor, nn
from torch.export import ExportedProgram
from torch.utils._pytree import tree_leaves

from secinfer.backends import BACKENDS
from secinfer.backends.base import Backend
from secinfer.batches import Batch, count_samples, read_batches
from secinfer.compiler import compile, find_backend
from secinfer.display.blocks import Block, Column, Fact, Facts, Grid
from secinfer.display.page import Page
from secinfer.display.progress import progress
from secinfer.display.units import counted, format_bytes, format_count, format_seconds, format_share
from secinfer.errors import PrecisionError, ResourceError, SecinferError, UnsupportedModelError
from secinfer.quant.lower import Target
from secinfer.reports import plots
from secinfer.reports.examination import NO_SAMPLE, Examination, examine
from secinfer.reports.report import TIME_NOTE, Report, check_batch
from secinfer.reports.times import LAN, WAN
from secinfer.specializer import Specializer

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_CALIBRATION_SAMPLES = 256
_CANNOT_RUN = (PrecisionError, ResourceError, UnsupportedModelError)
_COLUMNS = (
    Column("backend", "backend"),
    Column("accuracy", "accuracy", "{:.2%}".format, "data"),
    Column("rmse", "RMS error", "{:.4g}".format, "data"),
    Column("agreement", "agreement", "{:.2%}".format, "data"),
    Column("error", "error", format_share, "data"),
    Column("out_of_range", "out of\nrange", format_count, "data", alarm=bool),
    Column("hides_weights", "hides\nweights", lambda hides: "yes" if hides else "no", "security"),
    Column("withstands", "withstands", group="security"),
)
_COST_COLUMNS = (
    Column("backend", "backend"),
    Column("offline_bytes", "bytes", format_bytes, "offline"),
    Column("offline_rounds", "rounds", format_count, "offline"),
    Column("online_bytes", "bytes", format_bytes, "online"),
    Column("online_rounds", "rounds", format_count, "online"),
    Column("stored_bytes", "stored", format_bytes),
    Column("memory", "memory", format_bytes),
    Column("lan_seconds", "LAN", format_seconds, "call"),
    Column("wan_seconds", "WAN", format_seconds, "call"),
    Column("prepared_lan_seconds", "LAN", format_seconds, "prepared"),
    Column("prepared_wan_seconds", "WAN", format_seconds, "prepared"),
)


class Comparison(Page):
    """Backends side by side. It prints, and shows as HTML in Jupyter.

    `comparison["trio"]` is that backend's whole `Report`. `reports` has them all by name, and `problems` says
    why each of the other backends cannot run the model.
    """

    def __init__(self, outcomes: Mapping[str, Report | str], calibration: str) -> None:
        self.reports = {name: x for name, x in outcomes.items() if isinstance(x, Report)}
        self.problems = {name: x for name, x in outcomes.items() if isinstance(x, str)}
        self._names, self._calibration = list(outcomes), calibration

    def __getitem__(self, backend: str) -> Report:
        if backend in self.problems:
            raise SecinferError(f"{backend} cannot run the model. {self.problems[backend]}")
        if backend not in self.reports:
            raise KeyError(f"The backends are {self._names}, not {backend!r}.")
        return self.reports[backend]

    def records(self) -> list[dict[str, Any]]:
        """A dict of plain values for each backend, for `pandas.DataFrame`."""
        summaries = {name: report.summary() for name, report in self.reports.items()}
        blank = dict.fromkeys(key for summary in summaries.values() for key in summary)
        return [
            {"backend": name, **summaries.get(name, blank), "problem": self.problems.get(name)}
            for name in self._names
        ]

    def plot(self) -> "Figure":
        """A matplotlib figure of each backend's error, traffic and estimated time."""
        return plots.plot_backends(self.records())

    def blocks(self) -> Sequence[Block]:
        problems = [Fact(name, why, alarming=True) for name, why in self.problems.items()]
        failed = [Facts("Cannot run the model", problems)] if problems else []
        if not self.reports:
            return failed
        first, rows = next(iter(self.reports.values())), self.records()
        rows = [{**row, "withstands": "cannot run the model"} if row["problem"] else row for row in rows]
        plain = {"backend": "float", "accuracy": first.float_accuracy, "rmse": first.float_rmse}
        links = (f"{x.rtt_ms:g} ms and {x.mbit:g} Mbit/s" for x in (LAN, WAN))
        return [
            Grid(
                f"On {counted(first.samples, 'sample')}, calibrated on {self._calibration}",
                _COLUMNS,
                rows,
                None if first.task == "unlabelled" else plain,
            ),
            Grid(
                f"Predicted cost and estimated time of a call on {counted(first.batch, 'sample')}",
                _COST_COLUMNS,
                [row for row in rows if not row["problem"]],
                notes=["The LAN has {}, and the WAN {}. ".format(*links) + TIME_NOTE],
            ),
            *failed,
        ]


def compare(
    model: nn.Module | ExportedProgram | str | os.PathLike[str],
    data: Any,
    calibration: Any = None,
    *,
    backends: Sequence[str | Backend] | Mapping[str, str | Backend] = tuple(BACKENDS),
    batch: int = 1,
    **options: Any,
) -> Comparison:
    """Report on the model under each backend. It traces once, reads the data once, and runs no protocol.

    Args:
        model: As for `compile`.
        data: As for `SecureModule.report`.
        calibration: As for `compile`. By default, the first 256 samples of the data.
        backends: Names or objects such as `Trio(weights="public")`, in a list or under names of your own.
        batch: The number of samples in the call whose cost is predicted.
        options: Any others of `compile`'s, which apply to every backend.
    """
    if "backend" in options:
        raise TypeError("compare takes backends=[...], not backend=.")
    batch = check_batch(batch)
    modules = {name: compile(model, backend=x, **options) for name, x in _named(backends).items()}
    plans = {name: x.plans for name, x in modules.items() if isinstance(x.plans, Specializer)}
    surveyor = next(iter(plans.values()))
    batches, source = read_batches(data, surveyor.parameters), "other data"
    with progress("Calibrating"):
        if calibration is None:
            head = _head(batches)
            batches = itertools.chain(head, batches)
            survey = surveyor.survey((x.call for x in head), _CALIBRATION_SAMPLES)
            source = f"the first {sum(len(seen.inputs[0]) for _, seen in survey):,}"
        else:
            survey = surveyor.survey(x.call for x in read_batches(calibration, surveyor.parameters))
        # Backends that ask the same of a plan share one.
        shared: dict[Target, Examination | str] = {}
        for specializer in plans.values():
            if specializer.target not in shared:
                try:
                    specializer.calibrate(survey)
                    shared[specializer.target] = Examination(specializer)
                except _CANNOT_RUN as error:
                    shared[specializer.target] = str(error)
    del survey
    examine(batches, [x for x in shared.values() if isinstance(x, Examination)], count_samples(data))

    def outcome(name: str) -> Report | str:
        if isinstance(seen := shared[plans[name].target], str):
            return seen
        try:
            return Report(seen, modules[name].backend, name, "one machine", batch)
        except _CANNOT_RUN as error:
            return str(error)

    with progress("Predicting costs"):
        return Comparison({name: outcome(name) for name in modules}, source)


def _named(backends: Sequence[str | Backend] | Mapping[str, str | Backend]) -> dict[str, Backend]:
    if isinstance(backends, str | Backend) or not backends:
        raise ValueError(f"backends must be a list or a dict of one or more, not {backends!r}.")
    if isinstance(backends, Mapping):
        return {str(name): find_backend(backend) for name, backend in backends.items()}
    return {_short_name(backend): backend for backend in map(find_backend, backends)}


def _head(batches: Iterator[Batch]) -> list[Batch]:
    """The first batches, until they hold enough samples to calibrate on."""
    head, samples = [], 0
    for batch in batches:
        head.append(batch)
        first = next((x for x in tree_leaves(tuple(batch.call)) if isinstance(x, Tensor) and x.ndim), [0])
        if (samples := samples + len(first)) >= _CALIBRATION_SAMPLES:
            break
    if not samples:
        raise ValueError(NO_SAMPLE)
    return head


def _short_name(backend: Backend) -> str:
    """Its name, and the options that are not its defaults."""
    defaults = {x.name: x.default for x in fields(backend) if x.repr}  # type: ignore[arg-type]
    given = [f"{key}={vars(backend)[key]!r}" for key, x in defaults.items() if vars(backend)[key] != x]
    return f"{backend.name}({', '.join(given)})" if given else backend.name
