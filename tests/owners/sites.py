"""A garbler and an evaluator on loopback, as threads of the test, and owners who call them side by side."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import cache

import torch
from torch import nn

import secinfer
from secinfer.net.door import Address, listen_at
from secinfer.runtime.cluster.config import Cluster, Ownership
from secinfer.runtime.cluster.keygen import make_cluster
from secinfer.runtime.cluster.owners.hosts import host_for
from secinfer.runtime.saved.folder import SavedModel
from tests.api.helpers import noise
from tests.deploy.clusters import LOOPBACK, edited

SERVERS = ("server0", "garbler")
OWNERS = {
    "alice": Ownership(inputs=["image[:, :2]"]),
    "bob": Ownership(inputs=["extra", "image[:, 2:]"], trusts_garbler=True),
    "carol": Ownership(result=True),
}


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(3 * 4 + 2, 8), nn.Linear(8, 3)

    def forward(self, image, extra):
        return self.second(self.first(torch.cat([image.flatten(1), extra], 1)).relu())


def inputs(samples, seed=1):
    return noise(samples, 3, 4, seed=seed), noise(samples, 2, seed=seed + 1).abs()


def parts(image, extra):
    return {"alice": (image[:, :2],), "bob": (extra, image[:, 2:]), "carol": ()}


@cache
def compiled():
    torch.manual_seed(0)
    return secinfer.compile(Model().eval(), inputs(64, seed=0), backend="garbled")


class Site(ExitStack):
    def __init__(self, folder, model, owners=OWNERS, limits=""):
        super().__init__()
        self.folder, self.model, self.hosts = folder, model, {}
        self.listeners = {name: self.enter_context(listen_at(LOOPBACK)) for name in SERVERS}
        addresses = {name: Address(*x.getsockname()) for name, x in self.listeners.items()}
        self.digest = SavedModel(model).public.digest
        self.path = make_cluster(folder, "garbled", addresses, owners=owners, digest=self.digest)
        with self.path.open("a") as file:
            file.write(f"[limits]\n{limits}\n")
        self._pool, self._modules = self.enter_context(ThreadPoolExecutor(8)), {}
        self.callback(self.stop, *SERVERS)

    def edited(self, old, new):
        """Another copy of the cluster file."""
        return edited(self.path, old, new, "edited.toml")

    def start(self, *names, path=None):
        for name in names:
            cluster = Cluster(path or self.path)
            host = host_for(cluster, name)(cluster, name, SavedModel(self.model))
            listener = self.listeners.pop(name, None) or host.listen()
            self.hosts[name] = host, threading.Thread(target=host.serve, args=(listener,))
            self.hosts[name][1].start()

    def stop(self, *names):
        running = [self.hosts.pop(name) for name in names if name in self.hosts]
        for host, _ in running:
            host.stop()
        for _, thread in running:
            thread.join()

    def connect(self, name, path=None):
        self._modules[name] = secinfer.connect(path or self.path, name, wait=0)
        return self._modules[name]

    def submit(self, name, *args, job="job"):
        return self._pool.submit(self._modules.get(name) or self.connect(name), *args, job=job)

    def run(self, given, job="job"):
        """Each owner's result, or its error."""
        calls = {name: self.submit(name, *args, job=job) for name, args in given.items()}
        return {name: call.exception(60) or call.result() for name, call in calls.items()}
