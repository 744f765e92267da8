import pytest

from tests.deploy.clusters import stack_of_servers
from tests.owners.sites import SERVERS, Site, compiled


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    compiled().save(folder := tmp_path_factory.mktemp("model"))
    return folder


@pytest.fixture
def site(tmp_path, model):
    """Makes one site."""

    def make(*, model=model, start=SERVERS, **options):
        made = stack.enter_context(Site(tmp_path / "site", model, **options))
        made.start(*start)
        return made

    with stack_of_servers() as stack:
        yield make
