"""A client's workers under torchrun. Each runs its share of a batch, and all get the whole result.

They talk through torch.distributed's Gloo, which does not encrypt. So all that they say is sealed with
AES-GCM, under a key that only holders of the client's private key can derive.
"""

import atexit
import hashlib
import os
import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
import safetensors.torch
import torch
import torch.distributed as dist
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from torch import Tensor

from secinfer.errors import LinkError, ProtocolAbort, SecinferError
from secinfer.net.identity import Identity
from secinfer.net.meter import Meter, Tally
from secinfer.plan.program import Result
from secinfer.runtime.cluster.config import Cluster
from secinfer.runtime.control import Failed
from secinfer.runtime.cost import Run
from secinfer.runtime.timesheet import Timesheet

_NONCE_BYTES = 12
_LONGEST_MESSAGE = (1 << 31) - 1  # bytes

Share = tuple[Result | None, Run]


@dataclass
class _Report:
    failure: Failed | None
    run: Run
    tallies: dict[str, list[Tally]]
    tensors: bytes


def torchrun_rank(cluster: Cluster) -> int | None:
    """This process's worker, if torchrun started one for each."""
    if cluster.workers == 1 or "RANK" not in os.environ:
        return None
    if (started := os.environ.get("WORLD_SIZE")) != str(cluster.workers):
        raise cluster.mistake("workers", f"is {cluster.workers}, but torchrun started {started}")
    return int(os.environ["RANK"])


class Ranks:
    def __init__(self, identity: Identity) -> None:
        self._cipher = AESGCM(identity.derive(b"secinfer workers"))
        if not dist.is_initialized():
            dist.init_process_group("gloo")
            atexit.register(_destroy, None)  # other modules may come to share it
        self._group: Any = dist.new_group(backend="gloo")

    def together(self, job: str, inputs: Sequence[Tensor], work: Callable[[], Share]) -> list[Share]:
        """Every worker's share of a job, in order, or the first of their errors."""
        digest, fresh = hashlib.sha256(job.encode()), secrets.token_bytes(16)
        for x in inputs:
            digest.update(x.numpy().data)
        openings = self._gather(digest.digest() + fresh, b"opening")
        if not all(opening.startswith(digest.digest()) for opening in openings):
            raise ValueError(
                "Under torchrun, every worker must make the same calls, each with the whole batch."
            )
        try:
            result, run = work()
            tensors = (result.out_of_range, *result.outputs) if result else ()
            saved = safetensors.torch.save({str(at): x for at, x in enumerate(tensors)})
            report = _Report(None, run, run.timesheet.parties, saved)
        except SecinferError as error:
            report = _Report(Failed.of(error), Run(), {}, b"")
        reports = self._gather(msgspec.msgpack.encode(report), b"".join(openings))  # so none can be replayed
        return [_read(msgspec.msgpack.decode(report, type=_Report)) for report in reports]

    def close(self) -> None:
        _destroy(self._group)

    def _gather(self, message: bytes, context: bytes) -> list[bytes]:
        nonce = secrets.token_bytes(_NONCE_BYTES)
        sealed = nonce + self._cipher.encrypt(nonce, message, context + dist.get_rank().to_bytes(4))
        sizes = [int(size) for size in self._all_gather(torch.tensor([len(sealed)]))]
        if not all(0 < size <= _LONGEST_MESSAGE for size in sizes):
            raise ProtocolAbort(
                f"A client's workers pass each other at most {_LONGEST_MESSAGE} bytes a call."
            )
        padded = torch.frombuffer(bytearray(sealed.ljust(max(sizes))), dtype=torch.uint8)
        boxes = [x[:size].numpy().tobytes() for x, size in zip(self._all_gather(padded), sizes, strict=True)]
        try:
            return [
                self._cipher.decrypt(box[:_NONCE_BYTES], box[_NONCE_BYTES:], context + rank.to_bytes(4))
                for rank, box in enumerate(boxes)
            ]
        except (InvalidTag, ValueError) as error:
            raise ProtocolAbort("A message between the client's workers was altered on its way.") from error

    def _all_gather(self, tensor: Tensor) -> list[Tensor]:
        gathered = [torch.empty_like(tensor) for _ in range(dist.get_world_size())]
        try:
            dist.all_gather(gathered, tensor, self._group)
        except RuntimeError as error:
            raise LinkError(f"Another of the client's workers was lost: {error}") from error
        return gathered


def _destroy(group: Any) -> None:
    if dist.is_initialized():
        dist.destroy_process_group(group)


def _read(report: _Report) -> Share:
    if report.failure:
        raise report.failure.error()
    named = safetensors.torch.load(report.tensors)
    tensors = [named[str(at)] for at in range(len(named))]
    meters = [Meter(party, settled=tallies) for party, tallies in report.tallies.items()]
    run = report.run.itemized(Timesheet(groups=[meters]))
    return Result(tensors[1:], tensors[0]) if tensors else None, run
