"""Writes docs/api.md from the public names' docstrings. Run it with `python -m scripts.reference`."""

import dataclasses
import inspect
import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any

import secinfer
from secinfer.backends.base import Backend
from secinfer.garbling.integers import Secret
from secinfer.quant.schemes import Quantization

PAGE = Path(__file__).parents[1] / "docs" / "api.md"

_INTRODUCTION = """\
<!-- Written by `python -m scripts.reference`. Edit the docstrings, not this page. -->
# Reference

These are all the public names, with the text that `help` shows. [Usage](usage.md) is the place to start, and
`secinfer --help` describes [the command](deployment.md)."""
_COLUMNS = {
    "Args": "| argument | meaning |",
    "Attributes": "| attribute | meaning |",
    "Raises": "| raises | if |",
}
_SECTION = re.compile(rf"^({'|'.join(_COLUMNS)}):\n((?: {{4}}.*\n?)+)", re.MULTILINE)
_ENTRY = re.compile(r"^ {4}(\w+): (.*(?:\n {8}.*)*)", re.MULTILINE)
_OPTIONS = (Backend, Quantization)  # users only make these; their methods are for the compiler


def reference() -> str:
    groups = dict(_groups(secinfer))
    index = ["| group | names |", "| --- | --- |"]
    index += [
        f"| {title} | {', '.join(f'[`{x.__name__}`](#{_anchor(name)})' for name, x in members.items())} |"
        for title, members in groups.items()
    ]
    parts = [_INTRODUCTION, "\n".join(index)]
    for title, members in groups.items():
        parts.append(f"## {title}")
        parts += (part for name, member in members.items() for part in _entry(name, member))
    return "\n\n".join(parts) + "\n"


def _groups(package: ModuleType) -> Iterator[tuple[str, dict[str, Any]]]:
    members = _public(package)
    modules = [x for x in members.values() if inspect.ismodule(x)]
    classes = {name: x for name, x in members.items() if inspect.isclass(x)}
    errors = {name: x for name, x in classes.items() if issubclass(x, Exception)}
    options = {name: x for name, x in classes.items() if issubclass(x, (*_OPTIONS, secinfer.Network))}
    yield "Functions", {name: x for name, x in members.items() if inspect.isfunction(x)}
    yield "What they return", {name: x for name, x in classes.items() if name not in errors | options}
    yield "Options", options
    yield "Errors", errors
    for module in modules:
        yield f"`{module.__name__}`", _public(module)


def _public(module: ModuleType) -> dict[str, Any]:
    return {f"{module.__name__}.{name}": getattr(module, name) for name in module.__all__}


def _anchor(name: str) -> str:
    return name.replace(".", "").lower()


def _entry(name: str, member: Any) -> Iterator[str]:
    yield f"### `{name}`"
    if inspect.isfunction(member) or _is_made_by_users(member):
        yield f"`{member.__name__}{_parameters(member)}`"
    elif fields := _fields(member):
        yield f"Fields: {', '.join(f'`{field}`' for field in fields)}."
    yield _SECTION.sub(_table, _docstring(member)).strip()
    if inspect.isclass(member) and not issubclass(member, _OPTIONS) and (rows := [*_methods(member)]):
        yield "\n".join(["| member | meaning |", "| --- | --- |", *rows])


def _is_made_by_users(kind: type) -> bool:
    garbling = secinfer.garbling
    made = secinfer.Network, garbling.Garbler, garbling.Evaluator, garbling.IntegerCircuit, garbling.Integers
    return issubclass(kind, (*_OPTIONS, *made))


def _fields(kind: type) -> list[str]:
    if dataclasses.is_dataclass(kind) and not issubclass(kind, Secret):
        return [field.name for field in dataclasses.fields(kind) if not field.name.startswith("_")]
    return list(getattr(kind, "_fields", ()))


def _parameters(function: Any) -> str:
    kept = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self" and not parameter.name.startswith("_")
    ]
    return str(inspect.Signature(kept)).replace("'", '"')


def _docstring(member: Any) -> str:
    """Its own: an inherited one, or the signature that a dataclass makes up, says nothing of it."""
    if not member.__doc__ or member.__doc__.startswith(f"{member.__name__}("):
        raise ValueError(f"{member.__qualname__} is public, and so needs a docstring.")
    return inspect.cleandoc(member.__doc__)


def _table(section: re.Match[str]) -> str:
    rows = [f"| `{name}` | {_cell(text)} |" for name, text in _ENTRY.findall(section[2])]
    return "\n".join([_COLUMNS[section[1]], "| --- | --- |", *rows, ""])


def _sentences(section: re.Match[str]) -> str:
    return "".join(f"<br>`{name}`: {text}" for name, text in _ENTRY.findall(section[2]))


def _methods(kind: type) -> Iterator[str]:
    """Those with a docstring. Static ones are how secinfer itself makes the object."""
    ours = [base for base in reversed(kind.__mro__) if base.__module__.startswith("secinfer")]
    for name, member in {name: x for base in ours for name, x in vars(base).items()}.items():
        if (name.startswith("_") and name != "__call__") or not member.__doc__:
            continue
        if inspect.isfunction(member):
            yield f"| `{name}{_parameters(member)}` | {_cell(member.__doc__)} |"
        elif isinstance(member, property | cached_property):
            yield f"| `{name}` | {_cell(member.__doc__)} |"


def _cell(text: str) -> str:
    text = _SECTION.sub(_sentences, inspect.cleandoc(text))
    return " ".join(text.split()).replace("|", "\\|")


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
