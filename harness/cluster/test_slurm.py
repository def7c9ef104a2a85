"""The smoke study as Slurm jobs."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

SLURM = ["--device", "cpu", "--slurm", "cpus-per-task=1", "--slurm", "mem=1G"]


def start(folder, *options):
    folder.mkdir(exist_ok=True)
    return subprocess.Popen(
        [sys.executable, "-m", "deltaproof", "verify", "--profile", "smoke", "--report-dir", "report", *options],
        cwd=folder,
        env=os.environ | {"DELTAPROOF_CACHE": "cache"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def claims(folder, process):
    output = process.communicate()[0]
    assert process.returncode == 0, output
    return json.loads(folder.joinpath("report", "report.json").read_text())["claims"]


def queue(*options):
    return subprocess.run(
        ["squeue", "-h", "-o", "%i", *options], capture_output=True, text=True, check=True
    ).stdout.split()


def started_job(folder):
    """A running job whose Python is up, and so can be told that it is being pre-empted."""
    logs = ((job, folder / "cache" / "slurm" / f"{job}_0_log.out") for job in queue("-t", "running"))
    building = any(folder.glob("cache/*/.*.partial"))
    return next((job for job, log in logs if building and log.exists() and "Loading pickle" in log.read_text()), None)


def test_the_verdicts_are_the_same_even_after_a_preemption(tmp_path, wait):
    process = start(tmp_path / "slurm", *SLURM)
    job = wait(lambda: started_job(tmp_path / "slurm"))
    subprocess.run(["scancel", "--signal=USR2", job], check=True)
    through_slurm = claims(tmp_path / "slurm", process)
    assert "Requeued job" in tmp_path.joinpath("slurm", "cache", "slurm", f"{job}_0_log.out").read_text()
    assert through_slurm == claims(tmp_path / "local", start(tmp_path / "local", "-n", "2"))


def test_a_failed_job_names_its_log_and_ends_the_rest(tmp_path, wait):
    process = start(tmp_path, *SLURM, "-k", "norm_peaks", "--set", "rate_factor=1e30")
    output = process.communicate()[0]
    assert process.returncode == 3, output
    assert "diverged" in Path(re.search(r"its log is (\S+\.out)", output)[1]).read_text()
    wait(lambda: not queue())


def test_a_refused_option_is_named(tmp_path):
    process = start(tmp_path, *SLURM, "-k", "norm_peaks", "--slurm", "partition=nowhere")
    assert "change --slurm" in process.communicate()[0]
    assert process.returncode == 4
