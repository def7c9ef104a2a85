"""From the tests' entries to one report, which does not depend on the order in which they finished."""

from collections.abc import Iterable, Sequence

from deltaproof.cache.lock import Lock
from deltaproof.report import atlas
from deltaproof.report.curves import training_charts
from deltaproof.report.description import Description
from deltaproof.report.model import Entry, Failure, Provenance, Report, Result
from deltaproof.study.exhibits import Example, Run, SAEFit, Series


def assemble(
    entries: Sequence[Entry], study: Description, lock: Lock, *, filtered: bool, interrupted: bool, recorded: bool
) -> Report:
    entries = sorted(entries, key=lambda entry: entry.position)
    claims = _of_kind((entry.result for entry in entries), Result)
    errors = _of_kind((entry.result for entry in entries), Failure)
    order = list(dict.fromkeys([*study.families, *(claim.family for claim in claims)]))
    lines = {entry.result.id: entry.line for entry in entries}
    present = {claim.family for claim in claims}
    exhibits = list(dict.fromkeys(exhibit for entry in entries for exhibit in entry.exhibits))
    runs = _of_kind(exhibits, Run)
    report = Report(
        profile=study.profile,
        title=study.title,
        notice=study.notice,
        scope=study.scope,
        closing=study.closing,
        is_evidence=study.soundness is None,
        filtered=filtered or not (interrupted or errors or present >= set(study.families)),
        interrupted=interrupted,
        recorded=recorded,
        readings=dict(study.readings),
        families={name: study.families.get(name, name) for name in order if name in present},
        beyond=[name for name in study.beyond if name in present],
        claims=sorted(claims, key=lambda claim: (order.index(claim.family), lines[claim.id], claim.id)),
        errors=errors,
        runs=runs,
        saes=_of_kind(exhibits, SAEFit),
        examples=_of_kind(exhibits, Example),
        series=_of_kind(exhibits, Series),
        provenance=_provenance(entries, runs, lock),
    )
    charts = study.charts(report) + atlas.charts(report) + training_charts(report)
    tables = study.tables(report) if False in report.sections() else []
    return report.model_copy(update={"deviations": study.deviations(report), "tables": tables, "charts": charts})


def _of_kind[T](values: Iterable[object], kind: type[T]) -> list[T]:
    return [value for value in values if isinstance(value, kind)]


def _provenance(entries: Sequence[Entry], runs: list[Run], lock: Lock) -> Provenance:
    intents = sorted({intent for entry in entries for intent in entry.stages})
    pins = [lock.pins[intent] for intent in intents if intent in lock.pins]
    libraries = dict.fromkeys(library for pin in pins for library in pin.versions)
    return Provenance(
        versions={name: sorted({pin.versions[name] for pin in pins if name in pin.versions}) for name in libraries},
        inputs=dict(sorted(item for entry in entries for item in entry.inputs.items())),
        devices=sorted({pin.device for pin in pins}),
        arithmetic=sorted({run.arithmetic for run in runs}),
        seeds=sorted({run.seed for run in runs}),
        seconds=round(sum(pin.seconds for pin in pins), 2),
    )
