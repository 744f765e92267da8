import threading
from contextlib import ExitStack

import pytest

from tests.deploy.clusters import eventually
from tests.owners.sites import SERVERS, Site, compiled


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    compiled().save(folder := tmp_path_factory.mktemp("model"))
    return folder


@pytest.fixture
def site(tmp_path, model):
    """Makes one site. None of its threads may outlive the test."""
    before = set(threading.enumerate())

    def make(*, model=model, start=SERVERS, **options):
        made = stack.enter_context(Site(tmp_path / "site", model, **options))
        made.start(*start)
        return made

    with ExitStack() as stack:
        yield make
    eventually(lambda: all(x in before or "secinfer" not in x.name for x in threading.enumerate()))
