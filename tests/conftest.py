import gc

import pytest
import torch

from secinfer.ops.library import instruction_set, instruction_sets


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(params=instruction_sets())
def _every_instruction_set(request):
    with instruction_set(request.param):
        yield


def pytest_collection_finish():
    gc.freeze()  # or each full collection walks all that the tests have imported
