import pytest

import secinfer
from tests.api.helpers import X, mlp


@pytest.fixture(scope="module")
def secure():
    with secinfer.compile(mlp(), X) as secure:
        yield secure
