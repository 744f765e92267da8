"""Clusters on loopback, whose servers are threads of the test. Every socket is the test's own."""

import select
import shutil
import socket
import threading
import time
from contextlib import ExitStack, contextmanager, suppress

import secinfer
from secinfer.net.door import Address, listen_at
from secinfer.runtime.cluster.config import Cluster
from secinfer.runtime.cluster.host import Host
from secinfer.runtime.cluster.keygen import make_cluster, make_key
from secinfer.runtime.saved.folder import SavedModel

LOOPBACK = Address("127.0.0.1", 0)


class Loopback(ExitStack):
    """Each party has a folder with the public part and its own file alone, in `folder / "for" / name`."""

    def __init__(self, folder, model, workers=1, clients=(), limits=""):
        super().__init__()
        self.folder, backend = folder, SavedModel(model).public.backend
        self.servers, self.hosts, self._threads = backend.servers, {}, {}
        self._listeners = {
            (name, worker): self.enter_context(listen_at(LOOPBACK))
            for name in self.servers
            for worker in range(workers)
        }
        self.path = make_cluster(
            folder, backend.name, {x: Address(x, 1) for x in self.servers}, workers=workers
        )
        for name in self.servers:
            addresses = [f"127.0.0.1:{self._listeners[name, at].getsockname()[1]}" for at in range(workers)]
            self.edit(f'"{name}:1"', str(addresses))
        with self.path.open("a") as file:
            for name in clients:
                file.write(f'[clients.{name}]\ncertificate = "{make_key(folder, name)[1].name}"\n')
            file.write(f"[limits]\n{limits}\n")
        for name in ("client", *self.servers):
            self.give(name, model)
        self.callback(self.stop_all)

    def address(self, name):
        return Cluster(self.path).addresses[name][0]

    def edit(self, old, new, copy=None):
        return edited(self.path, old, new, copy)

    def give(self, name, model):
        (own := self.folder / "for" / name).mkdir(parents=True, exist_ok=True)
        for path in model.iterdir():
            if path.stem in ("secinfer", "plan", name):
                shutil.copy(path, own)

    def start_all(self):
        for name, worker in list(self._listeners):
            self.start(name, worker)
        return self

    def start(self, name, worker=0, path=None):
        host = Host(Cluster(path or self.path), name, SavedModel(self.folder / "for" / name), worker=worker)
        listener = self._listeners.pop((name, worker), None) or host.listen()
        self.hosts[name, worker] = host
        self._threads[name, worker] = threading.Thread(target=host.serve, args=(listener,))
        self._threads[name, worker].start()

    def release(self, name, worker=0):
        """Free a server's port, for another process."""
        self._listeners.pop((name, worker)).close()

    def stop(self, name, worker=0):
        self.hosts.pop((name, worker)).stop()
        self._threads.pop((name, worker)).join()

    def stop_all(self):
        for host in self.hosts.values():
            host.stop()
        for place in list(self.hosts):
            self.stop(*place)

    def connect(self, name="client", path=None, **options):
        """A client gets a folder only if it has a file there."""
        if (self.folder / "for" / "client" / "client.safetensors").exists():
            options.setdefault("model", self.folder / "for" / "client")
        return self.enter_context(secinfer.connect(path or self.path, name, **options))

    def unused(self, party, client="client"):
        """The names of the pieces that a party could still use."""
        inner = "" if party == client else f"{client}/"
        return {path.stem for path in (self.folder / "material" / party).glob(f"*/*/{inner}*.unused")}


class Relay(ExitStack):
    """Passes connections on to one of the test's servers. While it is not `passing`, all is held up."""

    def __init__(self, target):
        super().__init__()
        self.target, self.passing, self._open = target, threading.Event(), True
        self._listener = self.enter_context(listen_at(LOOPBACK))
        self.address = Address(*self._listener.getsockname())
        self.passing.set()
        (thread := threading.Thread(target=self._run)).start()
        self.callback(thread.join)
        self.callback(setattr, self, "_open", False)

    def _run(self):
        other_end = {}
        while self._open:
            ready = select.select([self._listener, *other_end], [], [], 0.02)[0]
            for end in ready if self.passing.wait(0.02) else ():
                if end is self._listener:
                    near, far = end.accept()[0], socket.create_connection(self.target)
                    other_end |= {near: far, far: near}
                elif end in other_end and not self._pass_on(end, other_end[end]):
                    other_end.pop(far := other_end.pop(end)).close()
                    far.close()
        for end in other_end:
            end.close()

    def _pass_on(self, source, sink):
        with suppress(OSError):
            sink.sendall(data := source.recv(1 << 16))
            return bool(data)
        return False


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def edited(path, old, new, copy=None):
    """That cluster file with a change, or else a `copy` of it by that name."""
    text, target = path.read_text(), path.with_name(copy or path.name)
    assert old in text
    target.write_text(text.replace(old, new))
    return target


@contextmanager
def stack_of_servers():
    """None of their threads may outlive it."""
    before = set(threading.enumerate())
    with ExitStack() as stack:
        yield stack
    eventually(lambda: all(x in before or "secinfer" not in x.name for x in threading.enumerate()))
