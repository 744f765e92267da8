"""A server's side of a conversation: seeds and inputs, a pass over the plan, verification and outputs."""

from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor

from secinfer.backends.base import CLIENT, Material, Server
from secinfer.backends.mpc.cost import dealt_sizes
from secinfer.backends.mpc.formats import KNOWERS, P0
from secinfer.backends.mpc.linear import LinearSteps
from secinfer.backends.mpc.party import Party
from secinfer.backends.mpc.setting import PREPARED_BATCH, Setting
from secinfer.backends.mpc.steps import Steps
from secinfer.backends.mpc.tape import Replay, record
from secinfer.crypto.generator import Generator
from secinfer.crypto.parameters import SEED_BYTES
from secinfer.net.links import Links
from secinfer.net.meter import END
from secinfer.ops import aes
from secinfer.ops.queue import open_queue
from secinfer.plan.program import Weights


class Shareholder:
    """What a server keeps for all its conversations. It works on at most `piece` samples at once."""

    def __init__(self, setting: Setting, name: str, held: Weights, device: torch.device, piece: int) -> None:
        self.setting, self.device, self.piece = setting, device, piece
        protocol, specs = setting.protocol, setting.weight_specs
        self.party = protocol.servers.index(name)
        self.check_weights = protocol.weight_check(held, self.party, public=setting.public_weights)
        if setting.public_weights:
            weights = iter([held[weight] for weight in specs])
        else:
            weights = protocol.expand(held, specs, self.party, device)
        self.linear = LinearSteps(setting, self.party, weights, device)
        open_queue(device).await_device()

    @cached_property
    def dealt_sizes(self) -> list[int]:
        return [size for sizes in dealt_sizes(self.setting, self.party).values() for size in sizes]


class MpcServer(Server):
    """The servers agree on new seeds for each call, so no mask outlives it."""

    def __init__(self, holder: Shareholder, links: Links) -> None:
        self._holder, self._links, self._queue = holder, links, open_queue(holder.device)
        self._setting, self._protocol, self._party = holder.setting, holder.setting.protocol, holder.party
        holder.check_weights(links)

    def infer(self, samples: int, prepared: Sequence[Material]) -> None:
        if prepared:
            self._infer_prepared(prepared)
            return
        seeds = self._receive_seeds(1)
        keys = _expand(self._agree())[None]
        released, digests = self._pass(self._links, keys, seeds, samples, samples)
        self._finish(keys, released, digests, offline=self._party == P0 and not self._protocol.verified)

    def prepare(self, samples: int) -> list[Material]:
        """Each sample gets seeds of its own. P0 does all its work, and the others keep what it sends."""
        input_seeds = self._receive_seeds(samples)
        generators = [Generator(seed) for seed in self._agree()]
        drawn = torch.stack(
            [generator.uniform((samples, SEED_BYTES), torch.uint8) for generator in generators], 1
        )
        materials: list[Material] = []
        for first in range(0, samples, self._holder.piece):
            piece = slice(first, first + self._holder.piece)
            keys, seeds = torch.stack([_expand(list(own)) for own in drawn[piece]]), input_seeds[piece]
            if self._party == P0:
                masks, _ = self._pass(self._links, keys, seeds, len(keys), PREPARED_BATCH)
                kept = [mask.clone() for mask in masks]
            else:
                kept = record(self._links, self._protocol.servers[P0], self._holder.dealt_sizes, len(keys))
            materials += [
                {"keys": own.clone(), "seed": seed.clone(), "kept": tensor}
                for own, seed, tensor in zip(keys, seeds, kept, strict=True)
            ]
        return materials

    def _infer_prepared(self, prepared: Sequence[Material]) -> None:
        keys, seeds = (torch.stack([material[name] for material in prepared]) for name in ("keys", "seed"))
        kept = [material["kept"] for material in prepared]
        if self._party == P0:
            self._links.enter(END)
            self._finish(keys, torch.stack(kept), [], offline=False)
        else:
            links = Replay(self._links, self._protocol.servers[P0], kept)
            self._finish(keys, *self._pass(links, keys, seeds, len(prepared), PREPARED_BATCH), offline=False)

    def _receive_seeds(self, count: int) -> Tensor:
        """The seeds of the client's masks. P1 and P2 get empty ones.

        This comes before the servers agree on seeds, which P1 and P2 cannot do unless the dealers go on.
        """
        if self._party in KNOWERS:
            return torch.empty(count, 0, dtype=torch.uint8)
        seeds = self._links.receive(CLIENT, (count, SEED_BYTES), torch.uint8)
        self._protocol.confirm(self._links, self._setting.dealers, [seeds], offline=True)
        return seeds

    def _agree(self) -> list[Tensor]:
        """A dealer fills its links at once. No other lane's seeds are to queue behind that."""
        seeds = self._protocol.agree(self._links)
        self._links.muster()
        return seeds

    def _pass(
        self, links: Links, keys: Tensor, seeds: Tensor, samples: int, batch: int
    ) -> tuple[Tensor, list[Tensor]]:
        """The party's share of the outputs, and the digests of its checks."""
        setting = self._setting
        self._links.sweep(samples)
        if self._party in KNOWERS:
            inputs = [
                links.receive(CLIENT, (samples, step.size), format.ring)
                for step, format in zip(setting.plan.inputs, setting.input_formats, strict=True)
            ]
            self._protocol.confirm(links, KNOWERS, inputs, offline=False)
        else:
            inputs = setting.input_masks(seeds, samples)
        party = Party(self._protocol, links, keys, self._queue)
        with self._queue.current():
            steps = Steps(setting, party, self._holder.linear.evaluate, self._queue, inputs, batch)
            return steps.run(self._links.enter), self._queue.download(party.digests)

    def _finish(self, keys: Tensor, released: Tensor, digests: Sequence[Tensor], *, offline: bool) -> None:
        self._protocol.verify(self._links, keys[0], digests)
        if any(self._party in parties for parties in self._setting.revealers):
            self._links.send(CLIENT, released, offline=offline)


def _expand(seeds: Sequence[Tensor]) -> Tensor:
    return torch.stack([aes.expand_key(seed) for seed in seeds])
