"""Errors and logs, which go to standard error."""

import functools
import logging
from collections.abc import Callable
from typing import Any

import typer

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
