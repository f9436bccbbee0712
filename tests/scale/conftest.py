from functools import partial

import pytest
from cohorts import PLUGIN, save_model

import legonet
from legonet.core import catalog


@pytest.fixture
def model(tmp_path):
    yield save_model(tmp_path / "model")
    catalog._catalog().methods.pop("rounding", None)  # Other tests list the catalog.


@pytest.fixture
def predict(model):
    return partial(legonet.predict, model, plugins=[PLUGIN], device="cpu")


@pytest.fixture
def armed(tmp_path, monkeypatch):
    """While this file exists, the deadly value kills. Use it only with other processes."""
    monkeypatch.setenv("STUB_ARMED", str(tmp_path / "armed"))
    (tmp_path / "armed").touch()
    return tmp_path / "armed"
