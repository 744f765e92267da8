"""Runs Trio's roles directly, and records all that each party receives."""

from concurrent.futures import ThreadPoolExecutor

import torch

from secinfer.backends.base import CLIENT
from secinfer.net.links import Links
from secinfer.net.memory import connect


class Recorder(Links):
    def __init__(self, inner):
        super().__init__(inner.name)
        self.inner, self.received = inner, []

    def exchange(self, sends, receives, *, offline=False):
        messages = self.inner.exchange(sends, receives, offline=offline)
        self.received += [(peer, message.clone()) for peer, message in messages.items()]
        return messages


def record(backend, plan, weights, inputs, calls=1):
    """Each party's received (sender, bytes), and the last call's result."""
    links = {name: Recorder(inner) for name, inner in connect([CLIENT, *backend.servers]).items()}
    held = backend.deal(plan, weights)
    for name in backend.servers:
        links[name].received += [(CLIENT, x.flatten().view(torch.uint8)) for x in held[name].values()]

    def serve(name):
        try:
            server = backend.server(plan, name, held[name])(links[name])
            for _ in range(calls):
                server.infer(len(inputs[0]), ())
        except BaseException:
            links[name].inner.close()
            raise

    with ThreadPoolExecutor(len(backend.servers)) as pool:
        served = [pool.submit(serve, name) for name in backend.servers]
        client = backend.client(plan, held[CLIENT], links[CLIENT])
        results = [client.infer(inputs, ()) for _ in range(calls)]
        for future in served:
            future.result()
    return {name: recorder.received for name, recorder in links.items()}, results[-1]
