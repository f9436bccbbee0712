import pytest

from legonet.io import privacy


@pytest.fixture(autouse=True)
def forget_names():
    """Names met in one test must not be hidden in another's messages."""
    yield
    privacy.remember.cache_clear()
    privacy._everyone.words.clear()
    privacy._everyone.dates.clear()
