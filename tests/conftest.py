import pytest

from secinfer.ops.library import instruction_set, instruction_sets


@pytest.fixture(params=instruction_sets())
def _every_instruction_set(request):
    with instruction_set(request.param):
        yield
