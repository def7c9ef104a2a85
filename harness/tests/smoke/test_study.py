"""The whole study as users run it, on the smoke profile."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from playwright.sync_api import sync_playwright

from deltaproof.report import atlas, html, markdown, terminal, words
from deltaproof.report.model import Report
from deltaproof.train.methods import METHODS
from fixtures.plugin import FAMILIES
from fixtures.profiles import BEYOND
from outputs import ROOT, report_in

TOKEN = "hf_notarealtoken"
HOSTILE = "<script>alert(1)</script> | \x1b[31m **red** [a](b) $x$"
SHOWN = HOSTILE.replace("\x1b", "\\x1b")


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("study")


@pytest.fixture(scope="module")
def verify(shell, home):
    def run(*options, cache=home / "cache", **variables):
        return shell("deltaproof", "verify", *options, cache=cache, cwd=home, **variables)

    return run


@pytest.fixture(scope="module")
def first_family(shell, home):
    """`pytest -k rank1` on a cold cache, with what it trained."""
    result = shell("pytest", "-m", "smoke", "-k", "rank1", "--report-dir", home / "one", cache=home / "cache")
    assert result.returncode == 0, result.stdout
    return report_in(home / "one"), {folder.name for folder in home.glob("cache/*")}, checkpoints(home)


@pytest.fixture(scope="module")
def report(first_family, shell, home):
    options = "-m", "smoke", "-n", "2", "--report-dir", home / "full"
    result = shell("pytest", "claims/", *options, cache=home / "cache", HF_TOKEN=TOKEN)
    assert result.returncode == 0, result.stdout
    return report_in(home / "full")


def checkpoints(home):
    return {file: file.stat().st_mtime_ns for file in home.glob("cache/recipe/*/model.safetensors")}


def test_one_family_trains_only_what_it_needs(first_family):
    report, kinds, trained = first_family
    assert (list(report.families), report.filtered) == (["rank1"], True)
    assert len(trained) == 4  # DPO and GRPO, at two seeds
    assert not kinds & {"trainedsaes", "streams", "directions"}


def test_no_familys_name_selects_another_familys_claims(report):
    for family in FAMILIES:
        assert {claim.family for claim in report.claims if family in claim.id.lower()} == {family}


def test_smoke_judges_every_family_and_shows_every_table_and_figure(report, home):
    assert list(report.families) == list(FAMILIES)
    assert all(claim.estimate is not None for claim in report.claims)
    assert (report.filtered, report.is_evidence) == (False, False)
    assert [table.title[:7] for table in report.tables] == [f"Table {number}" for number in range(1, 5)]
    assert [chart.title[:8] for chart in report.charts[:8]] == [f"Figure {number}" for number in range(1, 9)]
    for table in report.tables:
        ours = [cell for row in table.rows for cell, name in zip(row, table.header, strict=True) if "ours" in name]
        assert all("±" in cell for cell in ours)
    assert {example.variant for example in report.examples} >= {"base", "DPO", "DPO, rank 1"}
    text = home.joinpath("full", "report.json").read_text()
    json.loads(text, parse_constant=pytest.fail)
    assert str(home) not in text


def test_two_workers_train_each_checkpoint_once(report, first_family, home):
    assert len(checkpoints(home)) == len(report.runs) + 2  # and a reward model for each seed
    assert first_family[2].items() <= checkpoints(home).items()


def test_one_process_gives_the_same_report_without_torch(report, verify, home):
    result = verify("--profile", "smoke", "--report-dir", "again", PYTHONPROFILEIMPORTTIME=1)
    assert report_in(home / "again") == report
    assert "nothing needs training" in result.stdout
    assert not [line for line in result.stdout.splitlines() if line.endswith((" torch", " transformers"))]


def test_an_export_is_judged_again_under_another_threshold(report, shell, home, tmp_path):
    assert (
        shell("deltaproof", "export", tmp_path / "export", "--profile", "smoke", cache=home / "cache").returncode == 0
    )
    for name in ("claims", "fixtures"):
        shutil.copytree(ROOT / name, tmp_path / name)
    for name in ("conftest.py", "pytest.ini"):
        shutil.copy(ROOT / name, tmp_path)
    tmp_path.joinpath("torch.py").write_text("raise ImportError('there is no torch here')")
    claim = tmp_path / "claims" / "test_jaccard.py"
    claim.write_text(claim.read_text().replace("at_least(0.05)", "at_least(-5)"))
    result = shell("pytest", "--recorded", "export", cache=tmp_path / "empty", cwd=tmp_path)
    again = report_in(tmp_path / "reports" / "latest" / "smoke")
    assert (result.returncode, again.recorded) == (0, True)
    assert "Recorded evidence" in result.stdout
    assert [claim.estimate for claim in again.claims] == [claim.estimate for claim in report.claims]
    assert {(claim.threshold, claim.verdict) for claim in again.family("jaccard")} == {(-5, "reproduced")}
    assert not tmp_path.joinpath("empty").exists()
    files = [file for folder in (tmp_path / "export", home / "full") for file in folder.rglob("*") if file.is_file()]
    private = [str(its).encode() for its in (home, ROOT, Path.home() / ".cache", TOKEN)]
    assert not [(file, secret) for file in files for secret in private if secret in file.read_bytes()]


def test_a_warm_study_needs_no_network_and_no_right_to_write(report, verify, home, tmp_path):
    """Root may write anywhere until it gives that right up."""
    tmp_path.joinpath("sitecustomize.py").write_text(
        "import os, sys; sys.addaudithook(lambda event, _: event.startswith('socket.connect') and os._exit(9))"
    )
    humble = ["setpriv", "--bounding-set=-dac_override"] * (os.getuid() == 0)
    subprocess.run(["chmod", "-R", "a-w", home / "cache"], check=True)
    try:
        options = {"prefix": humble, "PYTHONPATH": tmp_path, "HF_HUB_OFFLINE": 0}
        warm = verify("--profile", "smoke", "-k", "rank1", "--report-dir", tmp_path, **options)
        cold = verify("--profile", "smoke", "-k", "rank1", "--seeds", "7", "--report-dir", tmp_path, **options)
    finally:
        subprocess.run(["chmod", "-R", "u+w", home / "cache"], check=True)
    assert (warm.returncode, report_in(tmp_path).claims) == (0, report.family("rank1")), warm.stdout
    assert cold.returncode == 4
    assert "Cannot write to the cache (Permission denied)" in cold.stdout


def test_the_families_beyond_the_paper_run_when_asked_for_and_are_counted_apart(report, shell, tmp_path):
    def collected(*options):
        result = shell("pytest", "-m", "gpu", "--collect-only", "-q", *options, cache=tmp_path)
        return {family for family in BEYOND if f"test_{family}.py" in result.stdout}

    assert collected("claims/") == collected("-k", "grpo") == set()
    assert collected("-k", "hacking") == {"lecture"}
    assert collected("-k", "cause") == collected("claims/test_cause.py") == {"cause"}
    sections = report.sections()
    assert (tuple(sections[True].families), list(sections[False].families)) == (BEYOND, list(FAMILIES)[:-2])
    assert f"Of {len(sections[False].claims)} claims on tiny models:" in words.tally(report)


def test_the_atlas_has_every_method_that_trains_a_policy(report):
    places = atlas.places(report)
    writers = {name for name, its in METHODS.items() if not its.scorer}
    assert {cell.method for cell in places} == writers
    ppo = [run.kl for run in report.runs if run.method == "ppo"]
    assert [its["kl"].tolist() for cell, its in places.items() if cell.method == "ppo"] == [ppo]
    assert {cell.method for cell in places if cell.control == "stack"} == {"sft", "dpo", "rlvr"}
    panels = [panel for chart in report.charts if chart.title.startswith("Atlas") for panel in chart.panels]
    assert len(panels) == 18  # three measures on two axes, for GPT-2 at two lengths and for the verifiers' model
    for panel in panels:
        assert len({(line.methods, line.style) for line in panel.lines}) == len(panel.lines)


def test_the_saes_fit_to_a_stage_of_the_stack_is_not_called_the_models_own(report):
    fits = [(fit.model, fit.layer) for fit in report.saes]
    assert len(fits) == len(set(fits))
    assert {model.partition(" after ")[2] for model, _ in fits} == {"", "SFT", "DPO"}


def test_the_plan_lists_work_and_does_none(report, verify, home):
    before = checkpoints(home)
    result = verify("--profile", "smoke", "-k", "jaccard", "--set", "completion_tokens=5", "--plan")
    assert result.returncode == 0
    assert "changed: data.completion_tokens" in result.stdout
    assert "6 runs to train" in result.stdout
    assert checkpoints(home) == before


@pytest.mark.parametrize(
    ("options", "sentence"),
    [
        (["--model", "nobody/nothing"], "replace it with --model."),
        (
            ["--reward", "cache/tiny-2/tiny-sentiment:HAPPY"],
            "give one of NEGATIVE, POSITIVE after the colon in --reward.",
        ),
        (["--prompts", "empty.txt"], "pass a file with at least one prompt to --prompts."),
        (["--model", "qwen-small=cache/tiny-2/tiny-gpt2"], "pass a qwen3 model to --model qwen-small=MODEL."),
        (["--seeds", "1,1"], "--seeds names a seed twice"),
        (["--set", "step=3"], "--set takes NAME=NUMBER"),
        (["--set", "steps=0"], "--set steps must be above zero."),
        (["--report-dir", "empty.txt/x"], "pass another to --report-dir."),
    ],
)
def test_bad_input_is_one_sentence_before_any_training(report, verify, home, options, sentence):
    home.joinpath("empty.txt").touch()
    before = checkpoints(home)
    result = verify("--profile", "smoke", *options)
    assert (result.returncode, checkpoints(home)) == (4, before)
    assert sentence in result.stdout
    assert "Traceback" not in result.stdout


def test_the_papers_profile_needs_a_gpu(shell, tmp_path):
    result = shell("pytest", "claims/", "-m", "gpu", cache=tmp_path)
    assert result.returncode == 4
    assert "No GPU was found; pass --device cpu" in result.stdout


@pytest.mark.parametrize("options", [[], ["-m", "not gpu"], ["--prompts", "/"]])
def test_the_default_profile_is_quick(shell, tmp_path, options):
    result = shell("pytest", "-k", "rank1", "--collect-only", *options, cache=tmp_path)
    assert "deltaproof profile: quick (the paper's own is `pytest claims/ -m gpu`)" in result.stdout
    assert result.stdout.count("[quick") == 4


def test_the_catalogue_of_claims_is_current(verify, home):
    verify("--profile", "smoke", "--catalogue", "claims.md")
    assert home.joinpath("claims.md").read_text() == ROOT.joinpath("docs", "claims.md").read_text(), "run `make docs`"


@pytest.fixture(scope="module")
def hostile(report):
    """The report with hostile text as a model's name, a prompt and a completion."""
    text = report.model_dump_json()
    for harmless in ("tiny-gpt2", "tiny-qwen3-small", json.dumps(report.examples[0].prompt)[1:-1]):
        text = text.replace(harmless, json.dumps(HOSTILE)[1:-1])
    changed = Report.model_validate_json(text)
    return changed.model_copy(update={"examples": [changed.examples[0].model_copy(update={"completion": HOSTILE})]})


def test_users_text_stays_text_in_markdown_and_the_terminal(hostile):
    page = MarkdownIt("commonmark").enable("table").render(markdown.render(hostile))
    cell = f"<td>{SHOWN.replace('<', '&lt;').replace('>', '&gt;')}</td>"
    assert f"{cell}\n<td>base</td>\n{cell}" in page
    assert not any(mark in page for mark in ("<script", "\x1b", "<strong>red", "<a href"))
    screen = terminal.render(hostile, Path())
    assert SHOWN in screen
    assert "\x1b" not in screen


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH")
@pytest.mark.parametrize("width", [1280, 375])
def test_the_page_in_a_browser(hostile, tmp_path, width):
    file, events = tmp_path / "report.html", []
    file.write_text(html.render(hostile), encoding="utf-8")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.set_viewport_size({"width": width, "height": 800})
        for kind in ("console", "pageerror", "dialog", "request"):
            page.on(kind, lambda event: events.append(getattr(event, "url", event)))
        page.goto(file.as_uri())
        assert events == [file.as_uri()]
        assert page.locator("script").count() == 0
        assert page.get_by_role("cell", name=SHOWN, exact=True).count() >= 3
        strips = page.evaluate("[...document.querySelectorAll('.plot')].map(it => [it.ariaLabel, it.style.cssText])")
        drawn = [[part for claim in hostile.family(family) for part in claim.parts] for family in hostile.families]
        assert strips == [[words.measured(its), f"--row: {parts.index(its)};"] for parts in drawn for its in parts]
        assert page.evaluate("document.images.length > 8 && [...document.images].every(image => image.naturalWidth)")
        assert page.evaluate("document.documentElement.scrollWidth") <= width
