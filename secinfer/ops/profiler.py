"""Lets `torch.profiler` see the threads that work for the thread in which it was started."""

import ctypes
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch
from torch.autograd import profiler

# Torch keeps a running profiler in two thread-local places: its callbacks, and its "debug info". It hands
# both to its own threads through at::ThreadLocalState, which neither Python nor the stable ABI can reach.
# Where torch lacks any of these names, the profiler sees only the thread that started it.
_GET_CALLBACKS = "_ZN2at24get_record_function_tls_Ev"
_SET_CALLBACKS = "_ZN2at24set_record_function_tls_ERKNS_17RecordFunctionTLSE"
_CLEAR_CALLBACKS = "_ZN2at25clearThreadLocalCallbacksEv"
_GET_INFO = "_ZN3c1020ThreadLocalDebugInfo7currentEv"
_SET_INFO = "_ZN3c1020ThreadLocalDebugInfo22_forceCurrentDebugInfoESt10shared_ptrIS0_E"
_SYMBOLS = (_GET_CALLBACKS, _SET_CALLBACKS, _CLEAR_CALLBACKS, _GET_INFO, _SET_INFO)

_ALONE = nullcontext()


class _SharedPointer(ctypes.Structure):
    """Twice the size of a std::shared_ptr, so that it is returned through memory, as that is."""

    _fields_ = (("words", ctypes.c_void_p * 4),)


def profiling() -> bool:
    return getattr(profiler, "_is_profiler_enabled", False)


def invitation() -> AbstractContextManager[None]:
    """One other thread enters this, once, to be profiled with the caller, who must wait for it to leave."""
    if not profiling():
        return _ALONE
    library = ctypes.PyDLL(torch._C.__file__)
    if not all(hasattr(library, symbol) for symbol in _SYMBOLS):
        return _ALONE
    callbacks, info = getattr(library, _GET_CALLBACKS), getattr(library, _GET_INFO)
    callbacks.restype, info.restype = ctypes.c_void_p, _SharedPointer
    return _joined(library, ctypes.c_void_p(callbacks()), info())


@contextmanager
def _joined(library: ctypes.PyDLL, callbacks: ctypes.c_void_p, info: _SharedPointer) -> Iterator[None]:
    library[_SET_INFO](ctypes.byref(info))  # which moves from it
    library[_SET_CALLBACKS](callbacks)
    try:
        yield
    finally:
        library[_CLEAR_CALLBACKS]()
        library[_SET_INFO](ctypes.byref(_SharedPointer()))


class Ranges:
    """Named ranges in the profiler, each of which ends where the next begins."""

    def __init__(self) -> None:
        self._name: str | None = None
        self._open: AbstractContextManager[object] = _ALONE

    def switch(self, name: str | None) -> None:
        if name != self._name:
            self._open.__exit__(None, None, None)
            self._name, self._open = name, _ALONE if name is None else profiler.record_function(name)
            self._open.__enter__()
