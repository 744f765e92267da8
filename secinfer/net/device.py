"""Links for messages that are made and used on a GPU."""

from collections.abc import Mapping

from torch import Tensor

from secinfer.net.links import Links
from secinfer.ops.queue import Queue


class DeviceLinks(Links):
    """They travel over the party's own links, and pass through the CPU's memory on the way."""

    def __init__(self, links: Links, queue: Queue) -> None:
        super().__init__(links.name)
        self._links, self._queue = links, queue

    def exchange(
        self, sends: Mapping[str, Tensor], receives: Mapping[str, int], *, offline: bool = False
    ) -> dict[str, Tensor]:
        downloaded = dict(zip(sends, self._queue.download(sends.values()), strict=True))
        messages = self._links.exchange(downloaded, receives, offline=offline)
        return {peer: self._queue.upload(message) for peer, message in messages.items()}
