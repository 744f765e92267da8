from tests.deploy.conftest import cluster, saved

__all__ = ["cluster", "saved"]
