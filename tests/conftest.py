import os
import shutil
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import HealthCheck, settings

from legonet.core.catalog import _catalog

# Test workers share the cores; several threads each would only get in one another's way.
os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile(
    "seeded", derandomize=True, max_examples=30, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """The folder of real scans beside the checkout."""
    folder = Path(__file__).parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("needs the real scans in ../shared")
    return folder


@pytest.fixture(scope="session")
def browser():
    """Headless Chromium with the network off. Open pages with `browser.new_page()`."""
    from playwright.sync_api import sync_playwright

    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not program:
        pytest.skip("needs Chromium on the PATH")
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=program, args=["--enable-unsafe-swiftshader"])
        yield chromium.new_context(offline=True)
        chromium.close()


@pytest.fixture(autouse=True, scope="module")
def plugins_end_with_their_module():
    catalog = _catalog()
    with mock.patch.dict(catalog.methods), mock.patch.dict(catalog.blocks):
        yield
