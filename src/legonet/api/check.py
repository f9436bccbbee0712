"""List every problem in a data set, before any training."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from typing import Any

from legonet.io.cases import find_data
from legonet.io.checks import Checked, check_data

log = logging.getLogger(__name__)


def check(data: Any, *, labels: Sequence[str] = (), series: str | None = None) -> Checked:
    """Read every scan and mask. The result's `problems` lists all that is wrong; they are not raised."""
    checked = check_data(find_data(data, series=series, labels=labels))
    log.info(checked.dataset.grouping)
    checked.log()
    return checked
