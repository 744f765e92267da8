"""Stand-ins for separate hosts: network namespaces on a bridge of their own. This needs Linux and root."""

import ctypes
import json
import multiprocessing
import os
import shutil
import subprocess
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from multiprocessing.process import BaseProcess
from pathlib import Path

from secinfer.backends.garbled.joint import GARBLER
from secinfer.cli.parties import serve
from secinfer.net.door import Address
from secinfer.runtime.cluster.config import Ownership
from secinfer.runtime.cluster.keygen import make_cluster
from secinfer.runtime.saved.folder import SavedModel

PORT = 7700


def command(line: str) -> str:
    return subprocess.check_output(line.split(), text=True)


class Hosts(ExitStack):
    """Processes are forked into them, which spares each the import of torch."""

    def __init__(self, names: Iterable[str], mbit: int | None = None) -> None:
        super().__init__()
        self._prefix = f"secinfer{os.getpid()}-"
        self.addresses = {name: f"10.77.0.{at}" for at, name in enumerate(names, 1)}
        with ExitStack() as undo:
            for name in ("hub", *self.addresses):
                command(f"ip netns add {self._space(name)}")
                undo.callback(command, f"ip netns delete {self._space(name)}")
            self._ip("hub", "link add bridge0 up type bridge")
            for name, address in self.addresses.items():
                self._ip("hub", f"link add {name} up type veth peer name eth0 netns {self._space(name)}")
                self.mend(name)
                self._ip(name, f"address add {address}/24 dev eth0")
                self._ip(name, "link set eth0 up")
                if mbit:
                    shape = f"tbf rate {mbit}mbit burst 64kb latency 100ms"
                    command(f"tc -n {self._space(name)} qdisc add dev eth0 root {shape}")
            self.push(undo.pop_all())

    def cut(self, name: str) -> None:
        """Drop all of a host's packets, without a word to either side."""
        self._ip("hub", f"link set {name} nomaster")

    def mend(self, name: str) -> None:
        self._ip("hub", f"link set {name} master bridge0")

    def bytes_sent(self, name: str) -> int:
        return json.loads(self._ip(name, "-json -stats link show eth0"))[0]["stats64"]["tx"]["bytes"]

    def fork(self, name: str, work: Callable[[], object], log: Path | None = None) -> BaseProcess:
        """The caller must have no other thread, and so must keep torch to one."""

        def run() -> None:
            with Path("/run/netns", self._space(name)).open() as space:
                if ctypes.CDLL(None, use_errno=True).setns(space.fileno(), 0):
                    raise OSError(ctypes.get_errno(), "setns")
            if log:
                os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND), 2)
            work()

        process = multiprocessing.get_context("fork").Process(target=run)
        process.start()
        self.callback(process.join)
        self.callback(process.kill)
        return process

    def _ip(self, name: str, words: str) -> str:
        return command(f"ip -n {self._space(name)} {words}")

    def _space(self, name: str) -> str:
        return self._prefix + name


class Deployment(Hosts):
    """A host for the client or each owner, and for each worker of each server, with only its role's file."""

    def __init__(
        self,
        folder: Path,
        model: Path,
        workers: int = 1,
        mbit: int | None = None,
        owners: Mapping[str, Ownership] | None = None,
    ) -> None:
        public = SavedModel(model).public
        backend = public.backend
        self.servers = (*backend.servers, GARBLER) if owners else backend.servers
        super().__init__(
            [*(owners or ["client"]), *(f"{name}-{at}" for name in self.servers for at in range(workers))],
            mbit,
        )
        self.folder = folder
        self.cluster = make_cluster(
            folder,
            backend.name,
            {x: Address(x, 1) for x in self.servers},
            workers=workers,
            owners=owners,
            digest=public.digest,
        )
        for name in self.servers:
            addresses = [f"{self.addresses[f'{name}-{at}']}:{PORT}" for at in range(workers)]
            self.cluster.write_text(self.cluster.read_text().replace(f'"{name}:1"', str(addresses)))
        for name in ("client", *self.servers):
            (folder / name).mkdir()
            for path in model.iterdir():
                if path.stem in ("secinfer", "plan", "client" if name == GARBLER else name):
                    shutil.copy(path, folder / name)

    def serve(self, name: str, worker: int = 0) -> BaseProcess:
        """Start a worker of a server, and wait until it listens."""
        (log := self.folder / f"{name}-{worker}.log").touch()
        before = log.read_text().count("is serving")
        process = self.fork(
            f"{name}-{worker}", lambda: serve(self.cluster, name, self.folder / name, worker=worker), log
        )
        while log.read_text().count("is serving") == before:
            if not process.is_alive():
                raise RuntimeError(log.read_text())
            time.sleep(0.01)
        return process
