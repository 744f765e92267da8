from functools import cache
from itertools import count

import pytest

from tests.deploy.clusters import Loopback, stack_of_servers
from tests.deploy.models import compiled


@pytest.fixture(scope="session")
def saved(tmp_path_factory):
    """The folder of the tiny model on a backend. Another `copy` is another save."""

    @cache
    def save(backend, copy):
        compiled(backend).save(folder := tmp_path_factory.mktemp("model"))
        return folder

    return lambda backend="trio", copy=0: save(backend, copy)


@pytest.fixture
def cluster(tmp_path, saved):
    """Starts clusters."""
    numbers = count()

    def make(backend="trio", *, model=None, start=True, **options):
        made = Loopback(tmp_path / f"cluster{next(numbers)}", model or saved(backend), **options)
        stack.enter_context(made)
        return made.start_all() if start else made

    with stack_of_servers() as stack:
        yield make
