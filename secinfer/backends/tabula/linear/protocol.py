"""Who sends what. The client encrypts its masks r, and the server returns W r plus a mask of its own.

Keys are fresh in each call. The client keeps one request ahead of the replies, so that both parties work at
once, and neither holds more than a few messages.
"""

import zlib
from collections import Counter
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from secinfer.backends.tabula.linear.layout import Layer, Layout
from secinfer.backends.tabula.linear.schedule import CHECK_WORDS, Job, Packing, Schedule
from secinfer.backends.tabula.linear.sizes import divide_up
from secinfer.crypto.homomorphic.evaluator import Evaluator
from secinfer.crypto.homomorphic.owner import KeyOwner
from secinfer.errors import PrecisionError, ProtocolAbort
from secinfer.net.links import Links
from secinfer.net.meter import BEGIN
from secinfer.net.shaping import Network


def client_shares(
    links: Links,
    server: str,
    layers: Sequence[Layer],
    masks: Sequence[Tensor],
    packing: Packing,
    network: Network | None = None,
    *,
    steps: Sequence[int] = (),
) -> list[Tensor]:
    """The client's share of W r for each layer: int64 [samples, out_size] below 2^bits.

    A layer's masks are integers [samples, in_size], of which only the low bits count. `steps` has the
    layers' positions in a plan, for the links' meter.
    """
    if not layers:
        return []
    samples = len(masks[0])
    for layer, mask in zip(layers, masks, strict=True):
        _check_shape(layer, "masks", mask, (samples, layer.geometry.in_size))
    schedule = Schedule.of(layers, samples, packing, network)
    channel, shares = _Channel(links, server, schedule, steps), _Shares(schedule)
    owners = {scheme: KeyOwner(scheme) for scheme in schedule.keys}
    channel.exchange([owners[scheme].keys(turns) for scheme, turns in schedule.keys.items()], [])

    for ahead, behind in zip([*schedule.bundles, []], [[], *schedule.bundles], strict=True):
        requests = []
        for job in ahead:
            layout = channel.turn_to(job)
            requests.append(
                layout.request(owners[layout.reply.scheme], masks[job.layer], job.block, job.rows)
            )
        replies = channel.exchange(requests, [job.reply_words for job in behind], ahead)
        for job, reply in zip(behind, replies, strict=True):
            layout, into = channel.turn_to(job), shares.part(job)
            reply = reply.view(len(layout.moduli), len(job.rows) * layout.grid.outputs, -1)
            into.copy_(layout.receive(owners[layout.reply.scheme], reply).view_as(into))
    return shares.all()


def server_shares(
    links: Links,
    client: str,
    layers: Sequence[Layer],
    weights: Sequence[Tensor],
    samples: int,
    packing: Packing,
    network: Network | None = None,
    *,
    steps: Sequence[int] = (),
    made: Counter[str] | None = None,
) -> list[Tensor]:
    """The server's shares, which are uniform. `made` counts its products, additions and rotations."""
    if not layers:
        return []
    for layer, weight in zip(layers, weights, strict=True):
        _check_weights(layer, weight)
    schedule = Schedule.of(layers, samples, packing, network)
    channel, shares = _Channel(links, client, schedule, steps), _Shares(schedule)
    notice_closing = partial(links.exchange, {}, {}, offline=True)
    evaluators = {
        scheme: Evaluator(scheme, turns, keys, Counter() if made is None else made, notice_closing)
        for (scheme, turns), keys in zip(
            schedule.keys.items(), channel.exchange([], schedule.key_words), strict=True
        )
    }

    for bundle in schedule.bundles:
        replies = []
        for job, request in zip(
            bundle, channel.exchange([], [job.request_words for job in bundle]), strict=True
        ):
            layout = channel.turn_to(job)
            evaluator = evaluators[layout.reply.scheme]
            replies.append(
                layout.respond(evaluator, weights[job.layer], job.block, request, shares.part(job))
            )
        channel.exchange(replies, [], bundle)
    return shares.all()


class _Channel:
    """Any words are valid ciphertexts, so a checksum tells a damaged message from a sound one."""

    def __init__(self, links: Links, peer: str, schedule: Schedule, steps: Sequence[int]) -> None:
        self._links, self._peer, self._fingerprint = links, peer, schedule.fingerprint
        self._layouts, self._steps = schedule.layouts, steps or range(len(schedule.layouts))

    def turn_to(self, job: Job) -> Layout:
        self._links.enter(self._steps[job.layer])
        return self._layouts[job.layer]

    def exchange(
        self, parts: Sequence[Tensor], sizes: list[int], jobs: Sequence[Job] = ()
    ) -> Sequence[Tensor]:
        """Send the parts, if any, of those jobs. Receive parts with those numbers of words, if any."""
        sends, receives = {}, {self._peer: 8 * (sum(sizes) + CHECK_WORDS)} if sizes else {}
        if parts:
            message = torch.cat(
                [*(part.view(-1) for part in parts), torch.zeros(CHECK_WORDS, dtype=torch.int64)]
            )
            message[-1] = self._checksum(message)
            sends[self._peer] = message
            items = [(self._steps[job.layer], part.nbytes) for job, part in zip(jobs, parts, strict=False)]
            self._links.meter.itemize([*items, (BEGIN, 8 * CHECK_WORDS)], offline=True)
        received = self._links.exchange(sends, receives, offline=True)
        if not sizes:
            return []
        message = received[self._peer].view(torch.int64)
        if int(message[-1]) != self._checksum(message):
            raise ProtocolAbort(
                f"{self._peer} sent a malformed key or ciphertext: the message is damaged, or was made for "
                "other layers or another packing"
            )
        return torch.split(message[:-CHECK_WORDS], sizes)

    def _checksum(self, message: Tensor) -> int:
        return zlib.crc32(message[:-CHECK_WORDS].numpy().data, self._fingerprint)


class _Shares:
    """One party's results. Jobs come layer by layer, so only one layer is ever held as it is packed."""

    def __init__(self, schedule: Schedule) -> None:
        self._layouts = schedule.layouts
        self._finished: list[Tensor] = []
        self._packed: Tensor | None = None

    def part(self, job: Job) -> Tensor:
        """Where the job's shares go."""
        if job.layer > len(self._finished):
            self._finish()
        if self._packed is None:
            grid = self._layouts[job.layer].grid
            self._packed = torch.empty(grid.blocks, grid.rows, grid.outputs, grid.used, dtype=torch.int64)
        return self._packed[job.block, job.rows.start : job.rows.stop]

    def all(self) -> list[Tensor]:
        self._finish()
        return self._finished

    def _finish(self) -> None:
        assert self._packed is not None
        layout = self._layouts[len(self._finished)]
        self._finished.append(layout.layer.reduce(layout.assemble(self._packed)).contiguous())
        self._packed = None


def _check_shape(layer: Layer, name: str, values: Tensor, shape: tuple[int, ...]) -> None:
    if values.shape != shape or values.is_floating_point():
        raise ValueError(
            f"At {layer.where}, the {name} must be integers of shape {list(shape)}, "
            f"not {values.dtype} of shape {list(values.shape)}."
        )


def _check_weights(layer: Layer, weight: Tensor) -> None:
    """The flood hides the weights only as far as they keep to the plan's width."""
    _check_shape(layer, "weights", weight, layer.geometry.weight_shape)
    for rows in weight.flatten(1).split(divide_up(1 << 18, weight[0].numel())):
        if rows.double().abs_().sum(1).max() >= 2.0**layer.norm_bits:
            raise PrecisionError(
                f"At {layer.where}, the weights are wider than the plan's {layer.norm_bits} bits, "
                "so they do not belong to it. Compile the model again."
            )
