"""Runs the roles directly, records all that each party receives, and lets a test alter what one sends."""

import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor, wait

import torch

from secinfer.backends.base import CLIENT
from secinfer.errors import SecinferError
from secinfer.net.links import Links
from secinfer.net.memory import connect
from tests.conformance.plans import Sketch


def small_model(zero, samples):
    """It has every kind of layer, and its random samples often leave their range."""
    sketch = Sketch()
    hidden = sketch.rescale(sketch.dense(sketch.input(64, 8), 4, 8), 6, kept=11, rectify=True)
    scores = sketch.dense(sketch.max(hidden, 2, 2), 2, 6)
    plan = sketch.plan(scores, sketch.argmax(scores, 2, 1))
    keep = int(not zero)
    return (
        plan,
        {name: w * keep for name, w in sketch.weights.items()},
        [x * keep for x in sketch.samples(samples)],
    )


class Tap(Links):
    """`alter(peer, message)` gives the messages to send in place of each one."""

    def __init__(self, inner, received, alter):
        super().__init__(inner.name)
        self.inner, self.received, self.alter = inner, received, alter

    def exchange(self, sends, receives, *, offline=False):
        for peer, message in sends.items():
            for sent in self.alter(peer, message) if self.alter else [message]:
                self.inner.send(peer, sent, offline=offline)
        messages = self.inner.exchange({}, receives)
        self.received += [(peer, message.clone()) for peer, message in messages.items()]
        return messages


class Cluster:
    """One dealing. Each call is a new conversation, and `views` has the (sender, bytes) of them all."""

    def __init__(self, backend, plan, weights, held=None):
        self.backend, self.plan, self.views = backend, plan, defaultdict(list)
        held = held or backend.deal(plan, weights)
        self.roles = {name: backend.server(plan, name, held[name]) for name in backend.servers}
        self.roles[CLIENT] = lambda links: backend.client(plan, held[CLIENT], links)
        for name in backend.servers:
            self.views[name] += [(CLIENT, x.flatten().view(torch.uint8)) for x in held[name].values()]

    def converse(self, work, cheats=None, deadline=None):
        """Each party's result of `work(name, role)`, or its error.

        A party that ends closes its links. So does the deadline, as it would over TLS.
        """
        links = connect(self.roles)

        def play(name):
            threading.current_thread().name = name
            try:
                with torch.inference_mode():
                    return work(
                        name, self.roles[name](Tap(links[name], self.views[name], (cheats or {}).get(name)))
                    )
            except SecinferError as error:
                return error
            finally:
                links[name].close()

        with ThreadPoolExecutor(len(links)) as pool:
            futures = {name: pool.submit(play, name) for name in links}
            wait(futures.values(), deadline)
            for own in links.values():
                own.close()
        return {name: future.result() for name, future in futures.items()}

    def attempt(self, inputs, prepared=(), cheats=None, deadline=None):
        def work(name, role):
            return role.infer(inputs if name == CLIENT else len(inputs[0]), [held[name] for held in prepared])

        return self.converse(work, cheats, deadline)

    def infer(self, inputs, prepared=()):
        return succeeded(self.attempt(inputs, prepared))[CLIENT]

    def prepare(self, samples):
        """For each sample, every party's material."""
        made = succeeded(self.converse(lambda name, role: role.prepare(samples)))
        return [dict(zip(made, parts, strict=True)) for parts in zip(*made.values(), strict=True)]


def succeeded(outcomes):
    assert not any(isinstance(outcome, SecinferError) for outcome in outcomes.values()), outcomes
    return outcomes


def record(backend, plan, weights, inputs, calls=1):
    """Each party's received (sender, bytes), and the last result, of so many calls in one conversation."""
    cluster = Cluster(backend, plan, weights)

    def work(name, role):
        return [role.infer(inputs if name == CLIENT else len(inputs[0]), ()) for _ in range(calls)][-1]

    return cluster.views, succeeded(cluster.converse(work))[CLIENT]
