import pytest

from tests.kit import stores


@pytest.fixture
def store(location):
    with stores.opened(location) as store:
        yield store
