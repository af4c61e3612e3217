import pytest

from longplay.common.executors import LocalPool


@pytest.fixture(scope="package")
def pool():
    with LocalPool() as pool:
        yield pool
