"""Checks for a test suite. A failure names the layer where the error grows."""

import math
import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from numbers import Real
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.export import ExportedProgram
from torch.utils._pytree import keystr, tree_flatten_with_path, tree_leaves, tree_map_only

from secinfer.batches import Call, read_batches
from secinfer.display.units import format_share, printable
from secinfer.errors import RangeError, SecinferError
from secinfer.frontend.evaluate import evaluate_graph
from secinfer.frontend.onnx import read_onnx
from secinfer.module import SecureModule
from secinfer.quant.quantized import Quantized
from secinfer.reports.error import Error
from secinfer.reports.examination import NO_SAMPLE
from secinfer.reports.layers import in_words
from secinfer.reports.report import Report

__all__ = ["assert_accuracy", "assert_close"]

_MOST_LAYERS = 5
_REPEATED = ("accuracy", "agreement", "error")  # of a report's findings
# A class may win by rounding if its score trails by this many times one score's share of the tolerance.
_NEAR_TIE = 8


def assert_close(
    secure: SecureModule,
    model: Callable[..., Any] | ExportedProgram | str | os.PathLike[str],
    x: Any,
    *,
    tolerance: float | None = None,
) -> None:
    """Run the protocol and the model on `x`, and require each output to be within the tolerance.

    Args:
        secure: A compiled, loaded or connected module.
        model: The float model, as `compile` takes it, or any function.
        x: A tensor, a tuple or dict of arguments, or any other form of data. Labels are left out.
        tolerance: The L2 error allowed, relative to each output's spread. By default, the module's own.
    """
    __tracebackhide__ = True
    _require_module(secure)
    tolerance = secure.plans.tolerance if tolerance is None else tolerance
    if tolerance is None:
        raise ValueError("A saved model does not record its tolerance, so pass tolerance=.")
    _require_limit("tolerance", tolerance)
    if isinstance(model, str | os.PathLike):
        model = read_onnx(Path(model))
    plain = model.module() if isinstance(model, ExportedProgram) else model
    if not callable(plain):
        raise TypeError(f"The second argument must be the float model, not {type(model).__name__}.")
    calls = [batch.call for batch in read_batches(x, secure.plans.parameters)]  # a failure reads them again
    if not any(leaf.numel() for leaf in tree_leaves(calls) if isinstance(leaf, Tensor)):
        raise ValueError(NO_SAMPLE)
    if problem := _find_problem(secure, plain, calls, tolerance):
        raise AssertionError(_explain(problem, secure, plain, calls))


def assert_accuracy(secure: SecureModule, data: Any, *, max_drop: float = 0.0) -> None:
    """Require the secure model to be as accurate as its float model. It simulates, and runs no protocol.

    Args:
        secure: A compiled module.
        data: Inputs and their labels, in any form that `SecureModule.report` takes.
        max_drop: The percentage points that accuracy may fall: 0.5 lets 92.0% become 91.5%.
    """
    __tracebackhide__ = True
    _require_module(secure)
    _require_limit("max_drop", max_drop)
    if secure.plans.tolerance is None:
        raise SecinferError(
            "A saved model has no float model to compare with. Check the module that was saved, or use "
            "assert_close."
        )
    report = secure.report([] if data is None else data)
    if report.not_finite:
        raise AssertionError(_with_findings("There is NaN or infinity in the inputs or the outputs.", report))
    if report.accuracy is None or report.float_accuracy is None:
        why = {"unlabelled": "has no labels", "regression": "has labels that are not classes"}
        raise ValueError(
            f"The data {why.get(report.task, 'has no label that counts')}, so there is no accuracy. Give "
            "(inputs, labels), or use assert_close."
        )
    lost = round((report.float_accuracy - report.accuracy) * report.predictions)
    if (drop := 100 * lost / report.predictions) > max_drop:
        problem = f"Accuracy drops by {drop:.3g} percentage points, and max_drop is {max_drop:g}."
        raise AssertionError(_with_findings(problem, report))


@torch.no_grad()
def _find_problem(
    secure: Callable[..., Any], model: Callable[..., Any], calls: Sequence[Call], tolerance: float
) -> str | None:
    errors: defaultdict[str, Error] = defaultdict(Error)
    for call in calls:
        args, kwargs = tree_map_only(Tensor, Tensor.clone, tuple(call))  # the model may change them
        try:
            results = _tensors(secure(*call.args, **call.kwargs))
        except RangeError as error:
            return str(error).partition(" This error's")[0]
        if problem := _compare(results, _tensors(model(*args, **kwargs)), errors, tolerance):
            return problem
    for name, total in errors.items():
        if total.value is not None and not total.value <= tolerance:
            return (
                f"The secure model's {name} has an error of {format_share(total.value)}, over the tolerance "
                f"of {100 * tolerance:g}%."
            )
    return None


def _compare(
    results: Mapping[str, Tensor], wanted: Mapping[str, Tensor], errors: Mapping[str, Error], tolerance: float
) -> str | None:
    """What is wrong beyond any doubt. Differences between floats are only added to `errors`."""
    if len(results) != len(wanted):
        return f"The secure model gives {list(results)}, and the model {list(wanted)}."
    for y, (name, expected) in zip(results.values(), wanted.items(), strict=True):
        is_class = expected.is_floating_point() and not y.is_floating_point()
        if y.shape != (expected.shape[:-1] if is_class else expected.shape):
            return f"The secure model's {name} is {list(y.shape)}, and the model's {list(expected.shape)}."
        if not expected.isfinite().all():
            return f"The model's {name} has NaN or infinity."
        if is_class:
            (scores := Error()).add(expected, expected)
            behind = expected.amax(-1) - expected.gather(-1, y[..., None])[..., 0]
            wrong = behind > _NEAR_TIE * tolerance * scores.deviation
        elif expected.is_floating_point():
            errors[name].add(expected, y)
            wrong = ~y.isfinite()
        else:
            wrong = y != expected
        if wrong.any():
            return f"The secure model's {name} is wrong in {int(wrong.sum()):,} of {y.numel():,} places."
    return None


def _tensors(result: Any) -> dict[str, Tensor]:
    """A compiled module keeps no state, and so returns no cache."""
    named = {f"output{keystr(path)}": x for path, x in tree_flatten_with_path(result)[0]}
    return {name: x.cpu() for name, x in named.items() if isinstance(x, Tensor) and "past_key" not in name}


def _explain(problem: str, secure: SecureModule, model: Callable[..., Any], calls: Sequence[Call]) -> str:
    if not secure.plans.owns_weights:
        return f"{problem}\nThis module holds no weights, so the layer cannot be found."
    try:
        report = secure.report(calls)
    except RangeError:  # a module without calibration refuses NaN outright
        return problem
    if report.tolerance and not report.not_finite:
        compiled = partial(_in_floats, secure)
        if _find_problem(compiled, model, calls, report.tolerance / 2):
            return (
                f"{problem}\nThe float model that was compiled differs too, so this model is not that one. "
                "Has it changed since, is it in train mode, or does it round to half precision?"
            )
    return _with_findings(problem, report)


def _in_floats(secure: SecureModule, /, *args: Any, **kwargs: Any) -> Any:
    """The result of the float model that was compiled."""
    signature, inputs, program = secure.plans.match(Call(args, kwargs), secure=False)
    if not isinstance(program, Quantized):  # the call has no sample
        return secure.simulate(*args, **kwargs)
    return signature.unflatten(evaluate_graph(program.graph, inputs), "cpu")


def _with_findings(problem: str, report: Report) -> str:
    return "\n".join([problem, *map(printable, _findings(report))])


def _findings(report: Report) -> Iterator[str]:
    for layer, count in list(report.out_of_range.items())[:_MOST_LAYERS]:
        yield f"Out of range in {in_words(layer)}: {count:,} of {report.samples:,} samples."
    if growths := report.growths[:_MOST_LAYERS]:
        layer, where, *_ = growths[0]
        yield f"The error grows most in {in_words(where if where.startswith(f'{layer} ') else layer)}:"
        width = max(len(growth.layer) for growth in growths)
        for layer, _, before, after in growths:
            yield f"  {layer:{width}}  {format_share(before):>6} -> {format_share(after)}"
    yield from (f"{fact.label}: {fact.text}" for fact in report.findings() if fact.label in _REPEATED)


def _require_module(secure: object) -> None:
    if not isinstance(secure, SecureModule):
        raise TypeError(f"The first argument must be a compiled module, not {type(secure).__name__}.")


def _require_limit(name: str, limit: object) -> None:
    if not (isinstance(limit, Real) and 0 <= float(limit) < math.inf):
        raise ValueError(f"{name} must be a number from 0 up, not {limit!r}.")
