"""Run jobs on this machine's cores, or hand them to submitit for a Slurm cluster."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from .jobs import Job

Outcome = tuple[Job, BaseException | None]


@dataclass(frozen=True)
class Task:
    """A job with its destination, as a worker calls it."""

    job: Job
    out: Path
    command: str

    def __call__(self) -> None:
        torch.set_num_threads(1)  # so that results do not depend on the number of workers
        self.job.run(self.out, self.command)

    def checkpoint(self) -> object:
        """Submitit calls this at Slurm's time limit: queue the job again, and it resumes."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)


def _die_with_parent() -> None:
    def watch() -> None:
        parent = multiprocessing.parent_process()
        assert parent is not None
        parent.join()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_DFL)
    threading.Thread(target=watch, daemon=True).start()


def on_cores(tasks: Sequence[Task], workers: int) -> Iterator[Outcome]:
    """Yield each job as it ends, with its error if it failed."""
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _die_with_parent)
    try:
        futures = {pool.submit(task): task.job for task in tasks}
        for future in as_completed(futures):
            yield futures[future], future.exception()
    except BaseException:
        for worker in multiprocessing.active_children():
            worker.terminate()
        raise
    finally:
        pool.shutdown(cancel_futures=True)


def on_submitit(
    tasks: Sequence[Task], cluster: str, logs: Path, parameters: dict[str, Any]
) -> Iterator[Outcome]:
    """The same through submitit, as one job array; `cluster` is "slurm" or "local"."""
    import submitit

    executor = submitit.AutoExecutor(logs, cluster=cluster, slurm_max_num_timeout=1000)
    executor.update_parameters(name="hijacklib", cpus_per_task=1, **parameters)
    submitted = executor.submit_array(tasks)
    jobs = {handle.job_id: task.job for handle, task in zip(submitted, tasks, strict=True)}
    try:
        for handle in submitit.helpers.as_completed(submitted, poll_frequency=1):
            yield jobs[handle.job_id], handle.exception()
    except BaseException:
        for handle in submitted:
            handle.cancel(check=False)
        raise
