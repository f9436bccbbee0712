"""Sharing a cohort out, so that a scan that kills its process costs no other scan."""

from __future__ import annotations

import logging
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from math import ceil

from legonet.api._mask_folder import MaskFolder, failed_row
from legonet.api._segmenting import ModelOnDisk, Result, segment_share
from legonet.core.jobs import Jobs, WorkerError
from legonet.io.cases import Case
from legonet.io.privacy import redact

log = logging.getLogger(__name__)

Share = Sequence[Case]
_LARGEST_SHARE, _LARGEST_SLURM_SHARE = 16, 200


def trusted_and_suspects(cases: Sequence[Case], masks: MaskFolder | None) -> tuple[list[Case], list[Case]]:
    """Suspects were in hand when a process died. They are to go last, one at a time, the likeliest last."""
    deaths = {case.id: masks.deaths(case) if masks else 0 for case in cases}
    suspects = sorted((case for case in cases if deaths[case.id]), key=lambda case: deaths[case.id])
    return [case for case in cases if not deaths[case.id]], suspects


def _shares(cases: Sequence[Case], jobs: Jobs, masks: MaskFolder | None) -> Iterator[Share]:
    trusted, suspects = trusted_and_suspects(cases, masks)
    start = 0
    while start < len(trusted):
        if masks is None:  # With no folder to tell which scan killed a worker, each goes alone.
            size = 1
        elif jobs.name == "slurm":  # Every job queues, and loads the model anew.
            size = min(ceil(len(trusted) / jobs.workers), _LARGEST_SLURM_SHARE)
        else:  # Shares shrink towards the end, so that the workers finish together.
            size = min(ceil((len(trusted) - start) / (2 * jobs.workers)), _LARGEST_SHARE)
        yield trusted[start : start + size]
        start += size
    yield from ([case] for case in suspects)


def _after_death(
    share: Share, error: WorkerError, masks: MaskFolder | None, waiting: deque[Share]
) -> Iterator[Result]:
    """Yield what is settled of a dead worker's share, and queue the rest again."""
    missing = []
    for case in share:
        if masks and (row := masks.finished_row(case)):
            yield row, None
        else:
            missing.append(case)
    trusted, suspects = trusted_and_suspects(missing, masks)
    # A worker that died with nothing done and nothing in hand would only do so again.
    if len(share) == 1 or len(trusted) == len(share):
        yield from ((failed_row(case, str(error)), None) for case in missing)
    elif missing:
        log.warning(f"A worker died, so {len(missing)} of its scans go to another.")
        waiting.extend(filter(None, [trusted, *([case] for case in suspects)]))


def shared_out(
    jobs: Jobs, model: ModelOnDisk, cases: Sequence[Case], masks: MaskFolder | None
) -> Generator[Result, None, None]:
    """Yield a result for every case, in the order in which they are done."""
    waiting = deque(_shares(cases, jobs, masks))
    running: dict[Future[list[Result]], Share] = {}
    while waiting or running:
        while waiting and len(running) < jobs.workers:
            share = waiting.popleft()
            running[jobs.submit(segment_share, model, share, masks)] = share
        # Windows hears Ctrl-C only between waits.
        for handle in wait(running, timeout=1, return_when=FIRST_COMPLETED).done:
            share = running.pop(handle)
            try:
                # Only this process has met every patient's name.
                yield from (
                    (row | {"problem": redact(row["problem"])}, mask) for row, mask in handle.result()
                )
            except WorkerError as error:
                yield from _after_death(share, error, masks, waiting)
