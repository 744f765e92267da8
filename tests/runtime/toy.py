"""A backend with no secrecy that is easy to check, and that fails on request.

It gives the input plus the weight. A dealer sends offline masks; two servers swap, and one answers.
"""

import os
import signal
import sys
import time
from dataclasses import dataclass
from functools import partial

import torch

from secinfer.backends.base import CLIENT, Backend, Client, Server
from secinfer.backends.prediction import Memory
from secinfer.errors import ProtocolAbort
from secinfer.plan.program import Input, Plan, Result

SIZE = 3
SWAPS = 4

# An input that starts with one of these tells `left` what to do.
RAISE, ABORT, EXHAUST, KILL, FREEZE, EXIT, STALL, DESCRIBE, CLIENT_RAISE = range(-9, 0)


def make_plan():
    return Plan((Input((), SIZE, 16, True, "x"),), outputs=(0,))


def weights(value=10):
    return {"w": torch.tensor(value)}


def batch(samples):
    return torch.arange(samples * SIZE).view(samples, SIZE)


def order(what):
    return torch.full((1, SIZE), what)


@dataclass(frozen=True)
class Toy(Backend):
    name = "toy"
    servers = ("dealer", "left", "right")
    widest = 64

    most: int = 4
    bytes_a_sample: int = 1
    refuses: bool = False

    def deal(self, plan, weights):
        return {name: weights if name == "left" else {} for name in (CLIENT, *self.servers)}

    def client(self, plan, held, links):
        return ToyClient(links)

    def server(self, plan, name, held):
        if self.refuses and name == "right":
            raise ValueError("no such plan")
        return {"dealer": Dealer, "left": partial(Left, held), "right": Right}[name]

    def piece(self, plan):
        return self.most

    def memory(self, plan, samples, prepared=False):
        return Memory(0, {0: self.bytes_a_sample * samples})


class Solo(Toy):
    """`left` by itself, which spares two imports of torch."""

    servers = ("left",)

    def server(self, plan, name, held):
        return partial(Left, held, alone=True)


@dataclass
class ToyClient(Client):
    links: object

    def infer(self, inputs, prepared):
        (x,) = inputs
        self.links.send("left", x)
        if x[0, 0] == CLIENT_RAISE:
            raise IndexError("as asked")
        y = self.links.receive("left", x.shape, x.dtype)
        return Result([y], out_of_range=x[:, 0] % 2 == 1)


@dataclass
class Dealer(Server):
    links: object

    def infer(self, samples, prepared):
        mask = torch.ones(samples, SIZE, dtype=torch.int64)
        self.links.exchange({"left": mask, "right": mask}, {}, offline=True)


@dataclass
class Right(Server):
    links: object

    def infer(self, samples, prepared):
        mask = self.links.receive("dealer", (samples, SIZE), torch.int64)
        for _ in range(SWAPS):
            self.links.exchange({"left": mask}, {"left": mask.nbytes})


class Left(Server):
    alive = 0

    def __init__(self, held, links, alone=False):
        self.links = links
        self.alone = alone
        Left.alive += 1
        self.weight = held["w"]

    def __del__(self):
        Left.alive -= 1

    def infer(self, samples, prepared):
        x = self.links.receive(CLIENT, (samples, SIZE), torch.int64)
        self.obey(int(x[0, 0]))
        y = x + self.weight
        if not self.alone:
            mask = self.links.receive("dealer", x.shape, x.dtype)
            for _ in range(SWAPS):
                echo = self.links.exchange({"right": x}, {"right": x.nbytes})["right"]
            y += mask - echo.view(x.dtype).view(x.shape)
        if x[0, 0] == DESCRIBE:
            y[:] = torch.tensor([torch.get_num_threads(), torch.is_inference_mode_enabled(), Left.alive])
        self.links.send(CLIENT, y)

    def obey(self, what):
        if what == RAISE:
            raise KeyError("as asked")
        if what == ABORT:
            raise ProtocolAbort("as asked")
        if what == EXHAUST:
            torch.empty(1 << 60, dtype=torch.uint8)
        if what in (KILL, FREEZE):
            os.kill(os.getpid(), signal.SIGKILL if what == KILL else signal.SIGSTOP)
        if what == EXIT:
            print("last words", file=sys.stderr, flush=True)
            os._exit(3)
        while what == STALL:
            self.links.exchange({}, {})
            time.sleep(0.01)
