"""Building a plan's stages as Slurm jobs, over a cache that all nodes share."""

import subprocess
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

lazy from submitit.helpers import DelayedSubmission

from deltaproof import progress
from deltaproof.cache.stage import Stage, closure, parts
from deltaproof.cache.store import Store
from deltaproof.errors import InputError, JobError, require
from deltaproof.inputs import Model
from deltaproof.measure.specs import Checkpoint

POLL_SECONDS = 3
DEFAULTS = {"time": "720", "cpus-per-task": "4", "mem": "64G"}


@dataclass(frozen=True)
class Work:
    """One job. A finished stage is never built twice and a run saves its state, so a requeued job goes on."""

    root: Path
    study: str
    device: str
    stages: tuple[Stage, ...]

    def __call__(self) -> None:
        Store(self.root, self.study, self.device).gather(self.stages)

    def checkpoint(self) -> Any:
        """submitit calls this on pre-emption or a timeout, and requeues what it returns."""
        return DelayedSubmission(self)


def divide(stages: Sequence[Stage]) -> dict[tuple[Stage, ...], set[int]]:
    """Jobs in an order in which they can be submitted, each with the places of those that it waits for.

    A run shares a job with its own measurements. All that needs no run is one job for each base model.
    """
    keys: dict[Stage, frozenset[object]] = {}
    for stage in stages:
        behind = closure([stage])
        runs = frozenset(its for its in behind if isinstance(its, Checkpoint))
        keys[stage] = runs or frozenset([next(parts(behind[0], Model), None)])
    order = sorted(dict.fromkeys(keys.values()), key=lambda key: sum(isinstance(its, Checkpoint) for its in key))
    jobs = [tuple(stage for stage in stages if keys[stage] == key) for key in order]
    return {
        job: {order.index(keys[need]) for stage in job for need in stage.needs() if need in keys} - {place}
        for place, job in enumerate(jobs)
    }


def parse(settings: Sequence[str], device: str) -> dict[str, str]:
    """From `NAME=VALUE` words to sbatch's options."""
    given = {name: value for name, _, value in (word.partition("=") for word in settings)}
    require(all(given) and all(given.values()), "--slurm takes an sbatch option as NAME=VALUE, such as partition=gpu.")
    require(given.get("time", "1").isdecimal(), "--slurm time= takes minutes, such as time=240.")
    cards = {} if device == "cpu" or any("gpu" in name or name == "gres" for name in given) else {"gpus-per-node": "1"}
    memory = any(name.startswith("mem") for name in given)
    return {name: value for name, value in DEFAULTS.items() if not (name == "mem" and memory)} | cards | given


def run(stages: Sequence[Stage], store: Store, device: str, options: Mapping[str, str]) -> None:
    """Returns when all is built. If a job fails, or the wait is interrupted, the others are cancelled."""
    try:
        import submitit
        from submitit.core.utils import FailedJobError
    except ImportError:
        raise InputError("--slurm needs submitit; install deltaproof[slurm].") from None
    require(submitit.SlurmExecutor.affinity() > 0, "No Slurm was found on this machine; drop --slurm.")
    executor = submitit.SlurmExecutor(store.root.resolve() / "slurm", max_num_timeout=5)
    executor.update_parameters(job_name="deltaproof", time=int(options["time"]), stderr_to_stdout=True)
    jobs: list[Any] = []
    works = divide(stages)
    try:
        for work, waits in works.items():
            after = {"dependency": ":".join(["afterok", *(jobs[place].job_id for place in waits)])} if waits else {}
            executor.update_parameters(additional_parameters={**options, **after, "requeue": True})
            try:
                jobs.append(executor.submit(Work(store.root.resolve(), store.study, device, work)))
            except FailedJobError as error:
                raise InputError(f"Slurm refused a job ({' '.join(str(error).split())}); change --slurm.") from None
        progress.say(f"Submitted {len(jobs)} Slurm jobs, whose logs are in {executor.folder}.")
        _wait(dict(zip(works, jobs, strict=True)), store)
    except BaseException:
        if jobs:
            subprocess.run(["scancel", "--quiet", *(job.job_id for job in jobs)], check=False)
        raise


def _wait(jobs: dict[tuple[Stage, ...], Any], store: Store) -> None:
    """By squeue and the cache, since a cluster need not keep the accounts that submitit's own `wait` reads."""
    total = len(jobs)
    for done in progress.track(range(total), "Slurm jobs"):
        while total - len(jobs) <= done:
            time.sleep(POLL_SECONDS)
            queue = subprocess.run(["squeue", "--me", "-h", "-o", "%i"], capture_output=True, text=True, check=False)
            gone = [work for work, job in jobs.items() if job.job_id not in queue.stdout.split()]
            for work in () if queue.returncode else gone:
                job = jobs.pop(work)
                if not _arrived(work, store):
                    raise JobError(f"Slurm job {job.job_id} failed; its log is {job.paths.stdout}.")


def _arrived(work: Sequence[Stage], store: Store) -> bool:
    """A shared file system may show the results some seconds after the job has ended."""
    for _ in range(10):
        store.lock.reload()
        if all(map(store.has, work)):
            return True
        time.sleep(POLL_SECONDS)
    return False
