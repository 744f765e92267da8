import gc

import pytest

from secinfer.ops.library import instruction_set, instruction_sets


@pytest.fixture(params=instruction_sets())
def _every_instruction_set(request):
    with instruction_set(request.param):
        yield


def pytest_collection_finish():
    gc.freeze()  # or each full collection walks all that the tests have imported
