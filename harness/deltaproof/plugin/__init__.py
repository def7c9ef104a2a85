"""The pytest plugin: the `claim` and `evidence` fixtures.

It is loaded into every pytest run on the machine, so it imports nothing heavy and does nothing until a test asks
for `claim`. A study gets its command-line options and its plan by loading `deltaproof.plugin.study` too.
"""

from collections.abc import Generator
from typing import TYPE_CHECKING, Any

import pytest

from deltaproof.plugin import hooks, options
from deltaproof.plugin.recorder import Recorder

if TYPE_CHECKING:
    from deltaproof.cache.store import Store
    from deltaproof.study.judging import Claim


def pytest_addhooks(pluginmanager: pytest.PytestPluginManager) -> None:
    pluginmanager.add_hookspecs(hooks)


def pytest_load_initial_conftests(early_config: pytest.Config, args: list[str]) -> None:
    """Until a conftest has declared `--prompts`, pytest takes its value for a test path and seeks conftests there."""
    values = options.values_in(args)
    namespace = early_config.known_args_namespace
    namespace.file_or_dir = [path for path in namespace.file_or_dir if path not in values]


def pytest_configure(config: pytest.Config) -> None:
    if not hasattr(config, "workerinput"):
        config.pluginmanager.register(Recorder(config), "deltaproof-recorder")


@pytest.fixture(scope="session")
def evidence(pytestconfig: pytest.Config) -> Store:
    """The study's cache, which trains and measures whatever is read from it."""
    from deltaproof.plugin import state

    return state.store(pytestconfig)


@pytest.fixture
def deltaproof_claim(request: pytest.FixtureRequest, evidence: Store) -> Claim:
    """`claim` under a name that no other project uses, by which the plugin knows its own tests."""
    from deltaproof.plugin import outcomes

    return outcomes.new_claim(request.node, evidence)


@pytest.fixture
def claim(deltaproof_claim: Claim) -> Claim:
    """Judges a quantity by a rule: `assert claim(runs.recovery(1), paper=0.956).at_least(0.9)`."""
    return deltaproof_claim


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, Any, Any]:
    if not hooks.is_claim(item):
        return (yield)
    from deltaproof.plugin import outcomes

    with outcomes.judged(item):
        yield


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item, call: pytest.CallInfo[None]) -> Generator[None, Any, Any]:
    report = yield
    if hooks.is_claim(item):
        from deltaproof.plugin import outcomes

        outcomes.attach(item, call, report)
    return report
