"""Keeps an exception that somebody holds on to, as a notebook does its last, from holding a module too."""

from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from traceback import walk_tb
from typing import ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Outcome = TypeVar("Outcome")

_OURS = ("secinfer.", "torch.nn.modules.module")


def forgetful(function: Callable[Arguments, Outcome]) -> Callable[Arguments, Outcome]:
    """Its errors keep their tracebacks, but not our variables: parties, weights, shares and material."""

    @wraps(function)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Outcome:
        try:
            return function(*args, **kwargs)
        except BaseException as error:
            del args, kwargs
            forget(error)
            raise

    return call


def forget(error: BaseException) -> None:
    """Clear our frames in the error and in its causes. The user's own stay, for a debugger."""
    errors = [error]
    for known in errors:
        errors += [x for x in (known.__cause__, known.__context__) if x is not None and x not in errors]
        for frame, _ in walk_tb(known.__traceback__):
            if frame.f_globals.get("__name__", "").startswith(_OURS):
                with suppress(RuntimeError):  # it is still running
                    frame.clear()
                    frame.f_locals  # noqa: B018  # before Python 3.13, only this drops an earlier snapshot
