"""For a study's conftest to load: the command-line options, and the plan that is made before any training."""

from contextlib import suppress
from pathlib import Path

import pytest
from _pytest.runner import runtestprotocol

from deltaproof.cache import users
from deltaproof.cache.entries import default_root, try_writing, write_atomically
from deltaproof.cache.lock import LockFile
from deltaproof.cache.store import Store, lock_path
from deltaproof.errors import InputError, JobError, require
from deltaproof.plugin import ending, options, outcomes, state
from deltaproof.plugin.hooks import is_claim
from deltaproof.plugin.options import option
from deltaproof.progress import printable
from deltaproof.report import catalogue, terminal
from deltaproof.report.model import Entry, Failure
from deltaproof.study import slurm
from deltaproof.study.judging import Claim
from deltaproof.study.plan import Plan, check_disk, make_plan


def pytest_addoption(parser: pytest.Parser) -> None:
    options.declare(parser.getgroup("deltaproof").addoption)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "headline: the claim that stands for its family on the report's first screen")
    config.addinivalue_line("markers", "rival(explanation, of, setting): a control, and the families that it tests")


@pytest.hookimpl(tryfirst=True)
def pytest_runtestloop(session: pytest.Session) -> bool | None:
    """Returns True, which ends the run, where only a plan or a catalogue was asked for."""
    config = session.config
    if hasattr(config, "workerinput") or config.getoption("collectonly") or session.testsfailed:
        return None
    items = session.perform_collect() if config.pluginmanager.has_plugin("dsession") else session.items
    claims = [item for item in items if isinstance(item, pytest.Item) and is_claim(item)]
    try:
        return _prepare(config, claims) if claims else None
    except InputError as error:
        raise pytest.UsageError(printable(str(error))) from None
    except JobError as error:
        pytest.exit(printable(str(error)), pytest.ExitCode.INTERNAL_ERROR)


def _prepare(config: pytest.Config, items: list[pytest.Item]) -> bool | None:
    study, store = state.description(config), _open_store(config)
    cluster = option(config, "slurm") and slurm.parse(option(config, "slurm"), state.device(config))
    claims = _dry_run(config, items)
    if file := option(config, "catalogue"):
        text = catalogue.render([(outcomes.heading(item), claim) for item, claim in claims.items()], study)
        write_atomically(Path(file), text)
        return True
    if store.recorded:
        _check_writable(ending.report_dir(config))
        return option(config, "plan") or None
    plan = make_plan([stage for claim in claims.values() for stage in claim.needs()], store)
    if option(config, "plan"):
        _say(config, terminal.render_plan(plan))
        return True
    _say(config, plan.summary())
    _check_writable(ending.report_dir(config))
    if plan.tasks:
        _begin(config, plan, cluster)
    if store.lock.now.settings != study.settings:
        with suppress(InputError), store.lock.edit() as lock:  # a read-only cache can still be judged
            lock.settings = dict(study.settings)
    return None


def _open_store(config: pytest.Config) -> Store:
    """A run that is to train on a GPU and has none stops here, before any download."""
    if option(config, "refresh-lock"):
        require(not option(config, "recorded"), "A recording cannot be refreshed; drop --refresh-lock or --recorded.")
        LockFile.refresh(lock_path(default_root(), state.description(config).profile))
    store, only_looking = state.store(config), option(config, "plan") or option(config, "catalogue")
    if store.device.startswith("cuda") and not (store.recorded or only_looking):
        from deltaproof.hardware import detect

        detect(store.device)
    return store


def _begin(config: pytest.Config, plan: Plan, cluster: dict[str, str] | None) -> None:
    from deltaproof.study import preflight

    store = state.store(config)
    check_disk(plan, store)
    users.join(store.root)
    preflight.check(plan.stages, store, state.description(config).rehearse and not cluster)
    if cluster:
        slurm.run(plan.stages, store, state.device(config), cluster)


def _dry_run(config: pytest.Config, items: list[pytest.Item]) -> dict[pytest.Item, Claim]:
    """Run each claim without evidence. One that crashes is left for the real run to report."""
    claims = {}
    config.stash[state.PLANNING] = True
    try:
        for item, following in zip(items, [*items[1:], None], strict=True):
            for report in runtestprotocol(item, log=False, nextitem=following):
                result = Entry.model_validate_json(report.deltaproof).result if hasattr(report, "deltaproof") else None
                if isinstance(result, Failure) and result.bad_input:
                    raise InputError(result.message)
            if outcomes.CLAIM in item.stash:
                claims[item] = item.stash[outcomes.CLAIM]
    finally:
        config.stash[state.PLANNING] = False
    return claims


def _check_writable(folder: Path) -> None:
    try:
        try_writing(folder)
    except OSError as error:
        raise InputError(f"Cannot write to {folder} ({error.strerror}); pass another to --report-dir.") from None


def _say(config: pytest.Config, text: str) -> None:
    if reporter := config.pluginmanager.get_plugin("terminalreporter"):
        reporter.write_line(text)
        reporter.flush()
