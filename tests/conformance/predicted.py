"""Holds a backend's predictions to its links' counters."""

from collections import Counter

PHASES = ("offline", "online")


def assert_predicted(backend, plan, samples, run, preparing=None):
    """`preparing` is the cost of preparing the run's samples, if they were."""
    predicted = backend.predict(plan, samples, prepared=preparing is not None)
    counted = [(cost.bytes, cost.rounds) for cost in (preparing or run.offline, run.online)]
    assert [(count.bytes, count.rounds) for count in (predicted.offline, predicted.online)] == counted
    rows, steps = Counter(), [*run.steps.records(), *(preparing.steps.records() if preparing else ())]
    for record in steps:
        rows.update({(record["step"], phase): record[f"{phase}_bytes"] for phase in PHASES})
    assert rows == Counter({(row.place, x): getattr(row, x).bytes for row in predicted.rows for x in PHASES})
    if preparing:
        assert (run.offline.bytes, run.offline.rounds) == (0, 0)
        assert predicted.stored_bytes == preparing.stored_bytes
