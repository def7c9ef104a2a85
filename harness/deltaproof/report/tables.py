"""The harness's own tables, as plain text cells that each format escapes in its own way."""

from collections.abc import Iterable

from deltaproof.report import words
from deltaproof.report.model import Report, Result, Table
from deltaproof.report.words import number
from deltaproof.study.plan import duration


def verdicts(claims: Iterable[Result]) -> Table:
    """One row for each part of each claim."""
    rows = []
    for claim in claims:
        for index, part in enumerate(claim.parts):
            ours = [number(part.estimate), words.interval(part), words.seeds(part.seeds)]
            verdict = words.VERDICTS[part.verdict] + " !" * bool(claim.flags)
            name = "  and" if index else claim.id
            rows.append([name, part.label, number(part.paper), *ours, part.rule, verdict, part.effect or ""])
    header = ["claim", "measure", "paper", "ours", "95% interval", "seeds", "rule", "verdict", "our effect"]
    return Table(title="Verdicts", header=header, rows=rows)


def runs(report: Report) -> Table:
    header = ["model", "task", "method", "steps", "seed", "reward", "gain [95%]", "KL", "attn rank", "MLP rank"]
    header += ["attn rank (Roy–Vetterli)", "norm", "engine", "arithmetic", "time"]
    rows = [
        [
            *(run.model, run.task, str(run)),
            str(run.steps) if run.steps_taken == run.steps else f"{run.steps_taken} of {run.steps}",
            *(str(run.seed), number(run.reward)),
            f"{run.gain:.3f} [{run.gain_low:.3f}, {run.gain_high:.3f}]" + " !" * (not run.learned),
            *map(number, (run.kl, run.attn_rank, run.mlp_rank, run.attn_roy_vetterli_rank, run.norm)),
            run.engine + ", optimizer state in host memory" * run.optimizer_offloaded,
            *(run.arithmetic, duration(run.seconds)),
        ]
        for run in report.runs
    ]
    note = "KL is from the base model, in nats a completion, with dropout off. ! marks a run with no clear gain."
    return Table(title="Runs", header=header, rows=rows, note=note)


def saes(report: Report) -> Table:
    rows = [
        [fit.model, str(fit.layer), f"{fit.explained:.1%}", f"{fit.l0:.1f}", f"{fit.dead:.1%}", f"{fit.expansion:g}×"]
        for fit in report.saes
    ]
    header = ["model", "layer", "variance explained", "L0", "dead features", "width"]
    return Table(title="SAEs", header=header, rows=rows, note="On the base model's held-out tokens.")


def examples(report: Report) -> Table:
    ordered = sorted(report.examples, key=lambda example: (example.model, example.task, example.prompt))
    rows = [[example.prompt, example.variant, example.completion] for example in ordered]
    note = "Model-written prompts, with the same random numbers for every model."
    return Table(title="Completions", header=["prompt", "model", "completion"], rows=rows, note=note)


def readings(report: Report) -> Table:
    rows = [list(row) for row in report.readings.items()]
    return Table(title="Where the paper is silent", header=["question", "our reading"], rows=rows)


def provenance(report: Report) -> Table:
    facts = report.provenance
    rows = [[library, ", ".join(versions)] for library, versions in facts.versions.items()]
    rows += [[name, identity] for name, identity in facts.inputs.items()]
    rows += [["device", ", ".join(facts.devices)], ["arithmetic", ", ".join(facts.arithmetic)]]
    rows += [["seeds", ", ".join(map(str, facts.seeds))], ["time spent", duration(facts.seconds)]]
    note = "A hub input is given by its commit, and a local one by a hash of its content."
    return Table(title="Provenance", header=["what", "which"], rows=rows, note=note)


def errors(report: Report) -> Table:
    return Table(title="Errors", header=["claim", "error"], rows=[[error.id, error.message] for error in report.errors])


def appendix(report: Report) -> list[Table]:
    made = (make(report) for make in (runs, examples, saes, readings, provenance))
    return [table for table in made if table.rows]
