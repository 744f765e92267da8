"""Holds back Ctrl-C where it would do lasting harm."""

import _thread
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from traceback import walk_stack
from types import FrameType

_RETRY_SECONDS = 0.05


def uninterrupted() -> AbstractContextManager[None]:
    """So that no thread or process is started unrecorded or left half stopped."""
    return _held_while(lambda frame: True)


@contextmanager
def whole_imports() -> Iterator[None]:
    """Torch imports much as it traces, and a package whose import was cut short is broken until a restart."""
    outer = _imports_under_way(sys._getframe())
    retries: list[threading.Timer] = []

    def is_importing(frame: FrameType | None) -> bool:
        if importing := _imports_under_way(frame) > outer:
            retries.append(retry := threading.Timer(_RETRY_SECONDS, _thread.interrupt_main))
            retry.start()
        return importing

    with _held_while(is_importing):
        try:
            yield
        finally:
            for retry in retries:
                retry.cancel()
                retry.join()


def _imports_under_way(frame: FrameType | None) -> int:
    return sum(x.f_code.co_filename == "<frozen importlib._bootstrap>" for x, _ in walk_stack(frame))


@contextmanager
def _held_while(is_harmful: Callable[[FrameType | None], bool]) -> Iterator[None]:
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return
    held = False

    def hear(number: int, frame: FrameType | None) -> None:
        nonlocal held
        if not (held := is_harmful(frame)):
            handler(number, frame)

    signal.signal(signal.SIGINT, hear)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if held:
            handler(signal.SIGINT, None)
