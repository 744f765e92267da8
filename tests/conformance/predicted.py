"""Holds a backend's predictions to its links' counters."""


def assert_predicted(backend, plan, samples, run, preparing=None):
    """`preparing` is the cost of preparing the run's samples, if they were."""
    predicted = backend.predict(plan, samples, prepared=preparing is not None)
    counted = [(cost.bytes, cost.rounds) for cost in (preparing or run.offline, run.online)]
    assert [(count.bytes, count.rounds) for count in (predicted.offline, predicted.online)] == counted
    if preparing:
        assert (run.offline.bytes, run.offline.rounds) == (0, 0)
        assert predicted.stored_bytes == preparing.stored_bytes
