"""What `client_shares` and `server_shares` send and compute, from their schedule."""

from collections.abc import Sequence

from secinfer.backends.ledger import Clock, Ledger, Transfer
from secinfer.backends.prediction import Count
from secinfer.backends.tabula.linear.schedule import CHECK_WORDS, Job, Schedule
from secinfer.net.meter import BEGIN


def rehearse(ledger: Ledger, client: str, server: str, schedule: Schedule, steps: Sequence[int]) -> None:
    """`steps` has the layers' positions in the plan."""

    def send(sender: str, receiver: str, jobs: list[Job]) -> Clock:
        ledger.place = BEGIN
        ledger.count(Transfer(sender, receiver, 8 * CHECK_WORDS, True))
        for job in jobs:
            ledger.place, words = steps[job.layer], job.request_words if sender == client else job.reply_words
            ledger.count(Transfer(sender, receiver, 8 * words, True))
        return ledger.send(Transfer(sender, receiver, 0, True))

    if not schedule.layouts:
        return
    ledger.place = BEGIN
    ledger.round([Transfer(client, server, 8 * (sum(schedule.key_words) + CHECK_WORDS), True)])
    reply: Clock | None = None
    for bundle in schedule.bundles:
        request = send(client, server, bundle)
        if reply:  # the client keeps one request ahead
            ledger.receive(client, reply, offline=True)
        ledger.receive(server, request, offline=True)
        reply = send(server, client, bundle)
    assert reply
    ledger.receive(client, reply, offline=True)
    for ledger.place, layout in zip(steps, schedule.layouts, strict=True):
        ledger.add(Count(modular_products=layout.modular_products()), offline=True)
