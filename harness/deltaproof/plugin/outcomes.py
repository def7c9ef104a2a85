"""From a claim's verdict to pytest's outcome, and to the entry that the report is made of."""

import inspect
import shlex
from collections.abc import Iterator
from contextlib import contextmanager

import pytest

from deltaproof.cache.stage import closure, parts
from deltaproof.cache.store import Store
from deltaproof.errors import InputError, NotCoveredError
from deltaproof.inputs import Input
from deltaproof.plugin import state
from deltaproof.plugin.options import option
from deltaproof.progress import printable
from deltaproof.report import words
from deltaproof.report.model import Entry, Failure, Heading, Result, Rival
from deltaproof.study.judging import Claim

CLAIM = pytest.StashKey[Claim]()
RESULT = pytest.StashKey[Result]()


def new_claim(item: pytest.Item, store: Store) -> Claim:
    planning = item.config.stash.get(state.PLANNING, False)
    item.stash[CLAIM] = Claim(None if planning else store, state.description(item.config).soundness)
    return item.stash[CLAIM]


def heading(item: pytest.Item) -> Heading:
    """A claim's family is its file's name, and its statement is its docstring's first paragraph."""
    assert isinstance(item, pytest.Function)
    study, family = state.description(item.config), item.path.stem.removeprefix("test_")
    name = item.name.removeprefix("test_").replace(f"[{study.profile}-", "[").removesuffix(f"[{study.profile}]")
    rival = item.get_closest_marker("rival")
    return Heading(
        id=f"{family}.{name}",
        family=family,
        statement=" ".join((inspect.getdoc(item.function) or name).partition("\n\n")[0].split()),
        headline=item.get_closest_marker("headline") is not None,
        rival=rival and Rival(explanation=rival.args[0], **rival.kwargs),
        command=shlex.join([*study.command, "-k", f"{family} and {item.name}"]),
    )


@contextmanager
def judged(item: pytest.Item) -> Iterator[None]:
    """Around a claim's body: reproduced passes, refuted fails, inconclusive xfails and not_run skips."""
    claim, study = item.stash[CLAIM], state.description(item.config)
    try:
        try:
            yield
        except AssertionError:
            if not claim.denied:
                raise
        if claim.evidence is None:
            return
        if not claim.parts:
            raise TypeError("The test asks for `claim` and judges nothing with it.")
        result = Result.of(heading(item), claim.outcome)
    except NotCoveredError as reason:
        result = Result(**dict(heading(item)), verdict="not_run", reason=str(reason))
    if claim.evidence is None:
        return
    unsound = study.soundness and result.parts and study.soundness(claim.outcome)
    assert not unsound, unsound
    item.stash[RESULT] = result
    item.user_properties += result.model_dump(include={"verdict", "estimate", "low", "high", "rule", "paper"}).items()
    message = printable(words.outcome(result, study.scope))
    if result.verdict != "reproduced" and option(item.config, "strict-claims"):
        raise pytest.fail.Exception(message, pytrace=False) from None
    if result.verdict == "not_run":
        pytest.skip(printable(result.reason))
    if result.verdict == "refuted" and not study.soundness:
        raise pytest.fail.Exception(message, pytrace=False) from None
    if result.verdict == "inconclusive" and not study.soundness:
        pytest.xfail(message)


def attach(item: pytest.Item, call: pytest.CallInfo[None], report: pytest.TestReport) -> None:
    """Put the claim's entry on pytest's report, which xdist carries to the one process that writes."""
    if call.when == "call" and RESULT in item.stash:
        outcome = _entry(item, item.stash[RESULT])
        del item.stash[RESULT]
    elif report.failed and call.excinfo:
        error = call.excinfo.value
        bad_input = isinstance(error, InputError)
        message = str(error) if bad_input else f"{type(error).__name__}: {error}".partition("\n")[0]
        outcome = _entry(item, Failure(id=heading(item).id, message=message, bad_input=bad_input))
        if bad_input:
            report.longrepr = printable(message)
    else:
        return
    vars(report)["deltaproof"] = outcome.model_dump_json()


def _entry(item: pytest.Item, result: Result | Failure) -> Entry:
    entry = Entry(position=item.session.items.index(item), line=item.location[1] or 0, result=result)
    if isinstance(result, Failure) or not result.parts:
        return entry
    claim, store = item.stash[CLAIM], state.store(item.config)
    stages = closure(claim.outcome.stages)
    sources = {source for stage in stages for source in parts(stage, Input)}
    return entry.model_copy(
        update={
            "exhibits": claim.outcome.exhibits,
            "stages": [store.intent(stage) for stage in stages],
            "inputs": {source.label: store.identity(source) for source in sources},
        }
    )
