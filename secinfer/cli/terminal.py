"""Errors, logs and progress, which all go to standard error."""

import functools
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import typer
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn

from secinfer.errors import SecinferError


def reporting(command: Callable[..., None]) -> Callable[..., None]:
    """The command, with what a user can put right as a message and status 1."""

    @functools.wraps(command)
    def run(*args: Any, **kwargs: Any) -> None:
        try:
            command(*args, **kwargs)
        except (SecinferError, OSError, TypeError, ValueError) as error:
            typer.echo(f"{type(error).__name__}: {error}", err=True)
            raise typer.Exit(1) from error

    return run


def start_log(*, verbose: bool = False) -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("secinfer").setLevel(logging.DEBUG if verbose else logging.INFO)


@contextmanager
def progress(job: str, samples: int | None = None) -> Iterator[Callable[[int], None]]:
    """A bar, on a terminal only, and the function that moves it on."""
    console, counter = Console(stderr=True), [MofNCompleteColumn()] if samples else []
    columns = (*Progress.get_default_columns()[:2], *counter, TimeElapsedColumn())
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bars:
        yield functools.partial(bars.advance, bars.add_task(job, total=samples))
