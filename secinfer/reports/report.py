"""What `secure.report` returns."""

from collections.abc import Iterator, Sequence
from numbers import Integral
from typing import TYPE_CHECKING, Any

from secinfer.backends.base import Backend
from secinfer.backends.prediction import Count
from secinfer.display.blocks import Block, Column, Fact, Facts, Grid
from secinfer.display.page import Page
from secinfer.display.units import counted, format_bytes, format_seconds, format_share
from secinfer.net.shaping import Network
from secinfer.quant.encoding import name_samples
from secinfer.reports import plots
from secinfer.reports.disclosure import Hosting, disclose
from secinfer.reports.examination import Examination
from secinfer.reports.labels import judged_output
from secinfer.reports.layers import growths, in_words, tabulate
from secinfer.reports.times import LAN, WAN, Estimate, Machine

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_PLACES = 3
_READINGS = {
    "next tokens": ", in predicting the next token",
    "probabilities": ", taking outputs over 0.5 as 1",
    "logits": ", taking outputs over 0 as 1",
}
_TIME_COLUMNS = (
    Column("network", "network"),
    *(Column(part, part, format_seconds) for part in Estimate._fields),
    Column("seconds", "whole\ncall", format_seconds),
    Column("prepared_seconds", "after\nprepare", format_seconds),
)
TIME_NOTE = (
    "Times are rough: half a round trip for each round, the busiest link's bytes at the bandwidth, and the "
    "predicted work on this machine's CPU, shared by all parties. A first call takes longer."
)


class Report(Page):
    """A compiled model's accuracy, ranges and predicted cost. It prints, and shows as HTML in Jupyter.

    A figure that the data or the module cannot give is None. Shares run from 0 to 1.

    Attributes:
        accuracy: The share of labels that the secure model gets right. A sample out of range is wrong.
        float_accuracy: The same for the float model.
        agreement: The share of answers that the two have in common.
        rmse: For a regression, the secure model's root mean square error on the samples in range.
        float_rmse: The same for the float model.
        error: The worst output's L2 error relative to its spread, which `tolerance` bounds in calibration.
        out_of_range: For each layer in which samples first left a range, how many did.
        first_out_of_range: The positions in the data of the first 100 such samples.
        layers: A table with a row for each layer: `report.layers["fc"]["error"]`.
        steps: The same for each step of the plan.
        cost: The predicted cost of one call of `batch` samples.
        prepared_cost: That of `prepare`, as `offline`, and of the call after it.
        disclosure: `learns` says what each party learns, and `provided` under which assumptions.
    """

    def __init__(self, seen: Examination, backend: Backend, title: str, hosting: Hosting, batch: int) -> None:
        (signature, program), score = seen.largest, seen.scorer.score()
        self.backend, self.samples, self.tolerance = backend, seen.samples, seen.plans.tolerance
        self.batch = batch if signature.batched else 1
        self.task, self.predictions, self.agreement = score.task, score.predictions, score.agreement
        self.accuracy, self.float_accuracy = score.accuracy, score.float_accuracy
        self.rmse, self.float_rmse, self.error = score.rmse, score.float_rmse, seen.error
        self.out_of_range, self.first_out_of_range = seen.out_of_range, seen.first_out_of_range
        self.not_finite = seen.not_finite
        self.cost = backend.predict(program.plan, self.batch)
        self.prepared_cost = backend.predict(program.plan, self.batch, prepared=True)
        self.layers, self.steps = tabulate(program.plan, seen.book, self.cost)
        self.growths = growths(program.plan, self.layers)
        self.disclosure = disclose(backend, signature, program.plan, hosting, deferred=seen.plans.deferred)
        self._machine = Machine.here()
        self._title, self._unit = title, "sample" if signature.batched else "call"
        self._output = judged_output(signature)[1] if len(signature.results.slots) > 1 else None
        self._shapes = ", ".join(str(list(slot.shape_for(self.batch))) for slot in signature.arguments.slots)

    def seconds(self, network: Network, *, prepared: bool = False) -> float:
        """The estimated time of a call on that network: all of it, or what is left after `prepare`."""
        cost = self.prepared_cost if prepared else self.cost
        return self._machine.estimate(cost, network, online_only=prepared).seconds

    def records(self) -> list[dict[str, Any]]:
        """A dict of plain values for each layer, for `pandas.DataFrame`."""
        return self.layers.records()

    def summary(self) -> dict[str, Any]:
        """The whole model's figures, as one such record."""
        scores = "samples", "accuracy", "float_accuracy", "agreement", "rmse", "float_rmse", "error"
        return {
            **{name: getattr(self, name) for name in scores},
            "out_of_range": sum(self.out_of_range.values()),
            "batch": self.batch,
            "offline_bytes": self.cost.offline.bytes,
            "online_bytes": self.cost.online.bytes,
            "offline_rounds": self.cost.offline.rounds,
            "online_rounds": self.cost.online.rounds,
            "stored_bytes": self.cost.stored_bytes,
            "memory": self.cost.memory,
            "lan_seconds": self.seconds(LAN),
            "wan_seconds": self.seconds(WAN),
            "prepared_lan_seconds": self.seconds(LAN, prepared=True),
            "prepared_wan_seconds": self.seconds(WAN, prepared=True),
            "hides_weights": self.disclosure.hides_weights,
            "withstands": self.disclosure.withstands,
        }

    def plot(self) -> "Figure":
        """A matplotlib figure of each layer's error, range, widths and cost."""
        return plots.plot_layers(self.records())

    def blocks(self) -> Sequence[Block]:
        learns = [Fact(party, text) for party, text in self.disclosure.learns.items()]
        return [
            Facts("Accuracy and ranges", [Fact("module", self._title), *self.findings()]),
            Facts(f"Predicted cost of a call on {self._shapes}", list(self._costs())),
            Grid(
                "Estimated time",
                _TIME_COLUMNS,
                [self._time("LAN", LAN), self._time("WAN", WAN)],
                notes=[TIME_NOTE],
            ),
            self.layers.grid,
            Facts("Who learns what", [*learns, Fact("provided that", self.disclosure.provided)]),
        ]

    def findings(self) -> Iterator[Fact]:
        """What the data showed, in words."""
        if not self.samples:
            yield Fact("data", "none, so there are only widths and costs")
            return
        yield Fact("data", self._data())
        if self.accuracy is not None:
            text = f"{self.accuracy:.2%} secure"
            if self.float_accuracy is not None:
                change = 100 * (self.accuracy - self.float_accuracy)
                text += f", {self.float_accuracy:.2%} float ({change:+.2f} points)"
            yield Fact("accuracy", text + _READINGS.get(self.task, ""))
        if self.rmse is not None:
            beside = "" if self.float_rmse is None else f", {self.float_rmse:.4g} float"
            yield Fact("RMS error", f"{self.rmse:.4g} secure{beside}, against the labels")
        if self.agreement is not None:
            yield Fact("agreement", f"{self.agreement:.2%} of the answers are the float model's")
        if self.tolerance is None:
            yield Fact("error", "unknown, since a saved model has no float model to compare with")
        elif self.error is not None:
            text = f"{format_share(self.error)} of the outputs' spread"
            text += f"; the tolerance is {100 * self.tolerance:g}%"
            yield Fact("error", text, alarming=not self.error <= self.tolerance)
        for layer, _, before, after in self.growths[:1]:
            yield Fact(
                "grows most in", f"{in_words(layer)}, from {format_share(before)} to {format_share(after)}"
            )
        yield Fact("out of range", self._out_of_range(), alarming=bool(self.out_of_range))

    def _data(self) -> str:
        text = counted(self.samples, self._unit)
        if self.task == "unlabelled":
            text += " without labels"
        elif self.predictions != self.samples and self.task != "regression":
            text += f" with {counted(self.predictions, 'label')}"
        return text + (f"; answers come from {self._output}" if self._output else "")

    def _out_of_range(self) -> str:
        if not self.out_of_range:
            used = [
                (row["range_used"], in_words(row["layer"]))
                for row in self.layers
                if row["range_used"] is not None
            ]
            return "none; the fullest range is {:.0%} used, in {}".format(*max(used)) if used else "none"
        count, places = sum(self.out_of_range.values()), list(self.out_of_range.items())
        listed = [f"{samples:,} in {in_words(layer)}" for layer, samples in places[:_MOST_PLACES]]
        if others := sum(samples for _, samples in places[_MOST_PLACES:]):
            listed.append(f"{others:,} elsewhere")
        first = name_samples(self.first_out_of_range[:_MOST_PLACES])
        return f"{counted(count, self._unit)}, starting with {first}: {', '.join(listed)}"

    def _costs(self) -> Iterator[Fact]:
        def traffic(count: Count) -> str:
            return f"{format_bytes(count.bytes)} in {counted(count.rounds, 'round')}"

        yield Fact("offline", traffic(self.cost.offline))
        yield Fact(
            "online", f"{traffic(self.cost.online)}; after prepare, {traffic(self.prepared_cost.online)}"
        )
        yield Fact("stored", f"{format_bytes(self.cost.stored_bytes)} at the party with most, if prepared")
        yield Fact("memory", f"{format_bytes(self.cost.memory)} at the peak, for all parties together")

    def _time(self, name: str, network: Network) -> dict[str, Any]:
        parts = self._machine.estimate(self.cost, network, online_only=False)
        return {
            "network": f"{name}: {network.rtt_ms:g} ms, {network.mbit:g} Mbit/s",
            **parts._asdict(),
            "seconds": parts.seconds,
            "prepared_seconds": self.seconds(network, prepared=True),
        }


def check_batch(batch: int) -> int:
    if not isinstance(batch, Integral) or isinstance(batch, bool) or batch < 1:
        raise ValueError(f"batch must be a positive whole number, not {batch!r}.")
    return int(batch)
