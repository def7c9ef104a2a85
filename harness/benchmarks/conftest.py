"""Each benchmark is timed beside its baseline, and the run ends with a table of their ratios."""

from collections import defaultdict

import pytest
from tabulate import tabulate

from deltaproof.cache.entries import default_root
from deltaproof.cache.store import Store
from deltaproof.hardware import detect, product_rate

TIMINGS = defaultdict(dict)


@pytest.fixture(scope="session")
def store():
    return Store(default_root(), "benchmarks")


@pytest.fixture
def tally():
    """Puts a timing in the table. Baselines with one name and several settings count at their best."""

    def add(work, contender, seconds, flops=None, memory=None):
        facts = {"seconds": seconds, "memory": memory, "floor": flops and flops / product_rate(detect())}
        TIMINGS[work][contender] = min(TIMINGS[work].get(contender, facts), facts, key=lambda its: its["seconds"])
        return facts

    return add


@pytest.fixture
def timed(benchmark, tally):
    """`timed(work, contender, function)`."""

    def run(work, contender, function, rounds=1, warmup=0, flops=None, memory=None):
        benchmark.group = work
        result = benchmark.pedantic(function, rounds=rounds, warmup_rounds=warmup)
        benchmark.extra_info.update(tally(work, contender, benchmark.stats.stats.median, flops, memory and memory()))
        return result

    return run


def pytest_terminal_summary(terminalreporter):
    rows = []
    for work, contenders in TIMINGS.items():
        ours = contenders.get("deltaproof")
        for name, theirs in contenders.items():
            if ours and theirs is not ours:
                memory = ours["memory"] and f"{ours['memory'] / 1e9:.1f} / {theirs['memory'] / 1e9:.1f}"
                speed = theirs["seconds"] / ours["seconds"]
                rows.append([work, name, theirs["seconds"], ours["seconds"], speed, ours["floor"], memory])
    header = ["work", "baseline", "its seconds", "ours", "speed-up", "floor", "peak GB, ours / its"]
    terminalreporter.write_line(tabulate(rows, header, "github", floatfmt=".3f"))
    terminalreporter.write_line(f"{detect().name}: {product_rate(detect()) / 1e9:.0f} GFLOP/s in {detect().arithmetic}")
