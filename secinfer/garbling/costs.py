"""What garbling will cost, before anything is garbled.

Sizes are exact, since they come from building the circuit. Times are estimates for one core of this machine.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from secinfer.backends.garbled import planner, rates
from secinfer.backends.garbled.backend import Garbled, Objective
from secinfer.backends.garbled.circuit import Builder
from secinfer.backends.garbled.forms import Form
from secinfer.backends.garbled.work import Work
from secinfer.crypto.parameters import LABEL_BYTES
from secinfer.display.blocks import Block, Column, Grid
from secinfer.display.page import Page
from secinfer.display.units import format_bytes
from secinfer.garbling.bits import Bits
from secinfer.garbling.circuits import IntegerCircuit, Integers
from secinfer.garbling.integers import Secret, select
from secinfer.garbling.residues import to_bits, to_residues
from secinfer.garbling.steps import compiled_plan
from secinfer.module import SecureModule

_MANY = 1 << 20  # elements, beside which the cost of a call is nothing
_COLUMNS = (
    Column("operation", "step"),
    Column("labels", "labels"),
    Column("size", "tables", format_bytes),
    *(Column(key, f"{key} ms", lambda seconds: f"{seconds * 1e3:.2f}") for key in ("garbling", "online")),
    Column("where", "where"),
)


class Estimate(NamedTuple):
    """Bytes of tables and each side's seconds, named after the objectives that minimise them."""

    size: float
    garbling: float
    online: float

    @property
    def rows(self) -> float:
        """The tables' size in rows of 16 bytes."""
        return self.size / LABEL_BYTES


class StepEstimate(NamedTuple):
    operation: str
    where: str
    labels: str  # that the step works on, or converts from
    cost: Estimate  # with the conversions of its result


@dataclass(frozen=True, repr=False)
class Prediction(Page):
    """The cost of one sample. The total also has the gates that fold the range checks into one bit."""

    total: Estimate
    steps: tuple[StepEstimate, ...] = ()

    def blocks(self) -> Sequence[Block]:
        rows = [step._asdict() | step.cost._asdict() for step in self.steps]
        return [Grid("", _COLUMNS, [*rows, {"operation": "total", **self.total._asdict()}])]


class Ratios(NamedTuple):
    """How many of an operation must move from bits to residues to pay for one conversion."""

    composition: float
    decomposition: float


def predict(subject: SecureModule | IntegerCircuit, backend: Garbled | None = None) -> Prediction:
    """The cost of a circuit, or of a compiled module under its own options or those of another `backend`."""
    if not (backend is None or (isinstance(backend, Garbled) and not isinstance(subject, IntegerCircuit))):
        raise TypeError(f"backend must be Garbled(...), and is only for a compiled module, not {backend!r}.")
    if isinstance(subject, IntegerCircuit):
        return Prediction(_estimate(subject.circuit.work, subject.circuit.table_bytes))
    _, program, own = compiled_plan(subject)
    plan, backend = program.plan, backend or own
    layout, choice = backend.layout(plan), backend.planned(plan).choice

    def of_step(at: int) -> StepEstimate:
        step, builder = plan.steps[at], planner.build_step(layout, choice, at)
        form = layout.read_in(at, step.sources[0], choice) if step.sources else layout.made_in(at, choice)
        cost = _estimate(builder.work, builder.table_bytes)
        return StepEstimate(type(step).__name__, step.where, _describe(form), cost)

    circuit = backend.circuit(plan, backend.choice(plan))
    return Prediction(
        _estimate(circuit.work, circuit.table_bytes), tuple(map(of_step, range(len(plan.steps))))
    )


def unit_times() -> dict[str, tuple[float, float]]:
    """The garbler's and the evaluator's seconds for each unit of work, as measured once in this process."""
    times = zip(Work, *rates.measured(), strict=True)
    return {unit.name.lower(): (first / rates.SECOND, second / rates.SECOND) for unit, first, second in times}


def operation_costs(bits: int) -> dict[str, dict[str, Estimate]]:
    """ABLE's operations on one element of that width, which wraps: by name, and then "boolean" or "crt"."""
    factor, exponent = ((1 << min(bits, 62)) - 1) // 3, 5  # a factor of alternating bits is the dearest
    common: dict[str, Callable[[Secret, Secret, Bits], object]] = {
        "add": lambda x, y, _: x + y,
        "subtract": lambda x, y, _: x - y,
        "constant multiply": lambda x, y, _: x * factor,
        "multiply": lambda x, y, _: x * y,
        "constant power": lambda x, y, _: x**exponent,
        "select": lambda x, y, choice: select(choice, x, y),
    }
    boolean: dict[str, Callable[[Bits, Bits], object]] = {
        "and": lambda x, y: x & y,
        "xor": lambda x, y: x ^ y,
        "compare": lambda x, y: x >= y,
        "divide": lambda x, y: x // y,
        "modulo": lambda x, y: x % y,
        "composition": lambda x, y: to_residues(x),
    }
    costs: dict[str, dict[str, Estimate]] = {}

    def count(x: Bits, y: Bits, choice: Bits) -> Bits:
        builder, a, b = x.draft.builder, to_residues(x), to_residues(y)
        for name, operation in common.items():
            costs[name] = {"boolean": _added(builder, operation, x, y, choice)}
            costs[name]["crt"] = _added(builder, operation, a, b, choice)
        costs.update({name: {"boolean": _added(builder, these, x, y)} for name, these in boolean.items()})
        costs["decomposition"] = {"crt": _added(builder, to_bits, a)}
        return x

    operand = Integers([_MANY], bits, signed=bits == 64)
    IntegerCircuit(count, operand, operand, Integers([_MANY], 1, signed=False), wrap=True)
    return costs


def equivalent_ratios(bits: int, objective: Objective = "online") -> dict[str, Ratios]:
    """ABLE's section 5.2: a conversion's cost over what one operation saves in residue form."""
    costs, measure = operation_costs(bits), Garbled(objective=objective).objective
    conversions = costs["composition"]["boolean"], costs["decomposition"]["crt"]
    savings = {
        name: getattr(forms["boolean"], measure) - getattr(forms["crt"], measure)
        for name, forms in costs.items()
        if len(forms) == 2
    }
    return {
        name: Ratios(*(getattr(cost, measure) / saving if saving > 0 else math.inf for cost in conversions))
        for name, saving in savings.items()
    }


def _added(builder: Builder, operation: Callable[..., object], *operands: Secret) -> Estimate:
    """What an operation adds to a circuit, for each element."""
    work, table_bytes = builder.work.copy(), builder.table_bytes
    operation(*operands)
    return Estimate(
        *(whole / _MANY for whole in _estimate(builder.work - work, builder.table_bytes - table_bytes))
    )


def _estimate(work: Mapping[Work, int], table_bytes: int) -> Estimate:
    prices = (planner.Prices(dict(zip(Work, times, strict=True)), 0) for times in rates.measured())
    return Estimate(table_bytes, *(these.of(work, table_bytes) / rates.SECOND for these in prices))


def _describe(form: Form) -> str:
    moduli = [f"2^{form.planes}"] * bool(form.planes) + [*map(str, form.base.primes)]
    return f"modulo {', '.join(moduli)}" if moduli else "bits"
