"""Runs each party of a test in a thread of its own."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

from secinfer.net import handshake
from secinfer.net.identity import Identity


def together(*parts):
    with ThreadPoolExecutor(len(parts)) as pool:
        return [future.result() for future in [pool.submit(part) for part in parts]]


def connect_over_tls(names, **options):
    """Each party calls those before it."""
    identities = {name: Identity(name) for name in names}
    with ExitStack() as stack:
        listeners = {name: stack.enter_context(handshake.listen()) for name in names}

        def join(name):
            ports = {peer: listeners[peer].getsockname()[1] for peer in names[: names.index(name)]}
            others = [peer for peer in names if peer != name]
            peers = {peer: handshake.Peer(identities[peer].certificate, ports.get(peer)) for peer in others}
            return handshake.connect(identities[name], peers, listeners[name], **options)

        return dict(zip(names, together(*(partial(join, name) for name in names)), strict=True))
