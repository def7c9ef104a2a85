"""A study's command-line options, for pytest and for `deltaproof verify` alike."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import pytest

OPTIONS: dict[str, dict[str, Any]] = {
    "prompts": {"metavar": "FILE", "help": "texts whose openings are the training prompts"},
    "eval-prompts": {"metavar": "FILE", "help": "texts for evaluation and for the SAE measures"},
    "model": {"metavar": "[ROLE=]MODEL", "action": "append", "help": "a hub name or folder in place of a profile's"},
    "reward": {"metavar": "[TASK=]MODEL:LABEL", "action": "append", "help": "a classifier; -LABEL rewards its absence"},
    "sae": {"metavar": "SAES", "help": "a SAELens release, a folder, or `train`"},
    "seeds": {"metavar": "N,N,...", "help": "the seeds of every group of runs"},
    "engine": {"choices": ["fast", "trl"], "help": "which trainer to use"},
    "set": {"metavar": "NAME=VALUE", "action": "append", "help": "change a count of the protocol, such as steps=20"},
    "device": {"help": "cpu, cuda or cuda:N (default: a GPU if there is one)"},
    "slurm": {"metavar": "NAME=VALUE", "action": "append", "help": "build as Slurm jobs, with this sbatch option"},
    "report-dir": {"metavar": "DIR", "help": "where the reports go (default: reports/latest/PROFILE)"},
    "recorded": {"metavar": "DIR", "help": "judge an export's measurements, and train nothing"},
    "catalogue": {"metavar": "FILE", "help": "write every claim's rule as Markdown, and judge nothing"},
    "plan": {"action": "store_true", "help": "list what would be trained and measured, and stop"},
    "strict-claims": {"action": "store_true", "help": "fail every claim that is not reproduced"},
    "refresh-lock": {"action": "store_true", "help": "resolve hub names again, to today's revisions"},
}


def destination(name: str) -> str:
    return f"deltaproof_{name.replace('-', '_')}"


def declare(add: Callable[..., object]) -> None:
    for name, settings in OPTIONS.items():
        add(f"--{name}", dest=destination(name), **settings)


def option(config: pytest.Config, name: str) -> Any:
    """An option's value; None where the study has declared no options."""
    return config.getoption(destination(name), None)


def values_in(args: Sequence[str]) -> set[str]:
    """The arguments that follow one of these options and may name a file or folder."""
    flags = {f"--{name}" for name, settings in OPTIONS.items() if "metavar" in settings}
    return {value for flag, value in pairwise(args) if flag in flags}
