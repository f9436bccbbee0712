"""Jobs as tasks on a Ray cluster that is already running."""

from __future__ import annotations

import logging
import threading
from concurrent.futures import CancelledError

from legonet.core.errors import InputError
from legonet.core.extras import import_extra
from legonet.core.jobs.settings import Executor
from legonet.core.jobs.worker import Backend, Call, Outcome, run_call, worker_died


class RayBackend(Backend):
    def __init__(self, executor: Executor, device: str) -> None:
        self._ray = ray = import_extra("ray", "ray")
        self._closing = threading.Event()
        self._own_connection = not ray.is_initialized()
        if self._own_connection:
            try:
                # "auto" reads RAY_ADDRESS, else finds this machine's cluster. It never starts one.
                ray.init(executor.ray_address or "auto", logging_level=logging.ERROR, log_to_driver=False)
            except (ConnectionError, ValueError):
                raise InputError(
                    f"No Ray cluster answers at {executor.ray_address or 'this machine'}. Start one with "
                    "`ray start --head`, or give its --ray-address."
                ) from None
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
        with_gpu = [] if device == "cpu" else [node for node in nodes if node.get("GPU")]
        nodes = with_gpu or nodes or [{"CPU": 1}]  # An autoscaling cluster may have no workers yet.
        self.workers: int = executor.workers or int(sum(node["GPU"] for node in with_gpu)) or len(nodes)
        cores = min(node["CPU"] // (node["GPU"] if with_gpu else 1) for node in nodes)
        cores = max(1, min(cores, sum(node["CPU"] for node in nodes) // self.workers))
        # Ray would retry a job that ran out of memory, and start a new process after each job on a GPU.
        self._task = ray.remote(num_cpus=cores, num_gpus=int(bool(with_gpu)), max_retries=0, max_calls=0)(
            run_call
        )

    def run(self, call: Call) -> Outcome:
        ray, task = self._ray, self._task.remote(call)
        while not ray.wait([task], timeout=0.2)[0]:
            if self._closing.is_set():
                ray.cancel(task, force=True)
                raise CancelledError
        try:
            outcome: Outcome = ray.get(task)
        except ray.exceptions.RayError as error:
            raise worker_died(f"Ray reports {type(error).__name__}") from error
        return outcome

    def stop(self) -> None:
        self._closing.set()

    def close(self) -> None:
        if self._own_connection:
            self._ray.shutdown()
