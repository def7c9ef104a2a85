"""A scan as tables and charts, for the terminal and for HTML."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Literal

from deltaproof.progress import printable
from deltaproof.report.model import Chart, Line, Panel, Table
from deltaproof.report.terminal import grid
from deltaproof.report.words import number
from deltaproof.scanning.model import Interval, Matrix, Scan, Scanned
lazy from deltaproof.report import scan as parts
lazy from deltaproof.report.html import page

COLUMNS = ["shape", "norm", "norm / base", "effective rank", "top-1 energy", "noise norm", "noise rank", ""]


def text(scan: Scan) -> str:
    blocks = []
    for model in scan.models:
        blocks.append(printable(f"{model.name} against {scan.base}"))
        blocks += [grid(table.header, table.rows) for table in (by_kind(model), behaviour(model)) if table.rows]
        blocks.append("\n".join(map(printable, remarks(model))))
    table = alignments(scan)
    return "\n\n".join([*blocks, *([grid(table.header, table.rows)] if table.rows else [])])


def html(scan: Scan) -> str:
    return page("scan.html", f"What changed from {scan.base}", scan=scan, parts=parts)


def remarks(model: Scanned) -> list[str]:
    changed = [matrix for matrix in model.matrices if matrix.frobenius]
    notes = [f"{len(changed)} of {len(model.matrices)} matrices changed. Means are over those that did."]
    if buried := sum(not matrix.above_noise for matrix in changed):
        notes.append(
            f"{buried} of them are not above the rounding noise of 16-bit weights, which looks like high rank."
        )
    names = {its.reason: its.name for its in reversed(model.skipped)}
    for reason, count in Counter(its.reason for its in model.skipped).items():
        notes.append(f"Skipped {names[reason]}{f' and {count - 1} more' * (count > 1)}: {reason}.")
    if model.ablation and not model.ablation.cuts[0].recovery:
        notes.append("The delta does not clearly move the reward, so there is no effect to recover.")
    return notes + model.notes


def by_kind(model: Scanned) -> Table:
    """One row for each matrix of a block, as a mean over layers."""
    kinds: dict[str, list[Matrix]] = {}
    for matrix in model.matrices:
        kinds.setdefault(re.sub(r"(?<=[.\[])\d+(?=[.\]])", "*", matrix.name), []).append(matrix)
    rows = [[name, *_cells(alike)] for name, alike in kinds.items()]
    return Table(title="Mean over layers", header=["matrix", *COLUMNS], rows=rows)


def every_matrix(model: Scanned) -> Table:
    rows = [[matrix.name, *_cells([matrix])] for matrix in model.matrices]
    return Table(title="Every matrix", header=["matrix", *COLUMNS], rows=rows)


def skipped(model: Scanned) -> Table:
    return Table(title="Skipped", header=["tensor", "why"], rows=[[its.name, its.reason] for its in model.skipped])


def _cells(matrices: list[Matrix]) -> list[str]:
    changed = [matrix for matrix in matrices if matrix.frobenius]
    fields = "frobenius", "relative", "effective_rank", "top1_energy", "noise_frobenius", "noise_rank"
    means = (number(_mean([getattr(matrix, field) or None for matrix in changed])) for field in fields)
    buried = sum(not matrix.above_noise for matrix in changed)
    remark = f"{buried} of {len(changed)} within noise" if buried else "" if changed else "unchanged"
    return ["×".join(map(str, matrices[0].shape)), *means, remark]


def _mean(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def behaviour(model: Scanned) -> Table:
    def shown(its: Interval) -> str:
        return f"{number(its.estimate)} [{number(its.low)}, {number(its.high)}]"

    rows = [["KL from base, nats a completion", shown(model.kl)]] if model.kl else []
    rows += [["activation cosine", f"{fmean(model.activation_cosine):.5f}"]] if model.activation_cosine else []
    if ablation := model.ablation:
        rows.append(["reward: base → tuned", f"{ablation.base_reward:.3f} → {ablation.tuned_reward:.3f}"])
        rows += [[f"recovery at k={cut.k}", shown(cut.recovery)] for cut in ablation.cuts if cut.recovery]
    if model.jaccard and model.changed_features:
        rows.append(["top SAE features shared with base", number(fmean(model.jaccard))])
        rows.append(["features changed in the last layer", str(model.changed_features[-1])])
    return Table(title="Behaviour", header=["measure", "value [95% over prompts]"], rows=rows)


def alignments(scan: Scan) -> Table:
    rows = [[" – ".join(its.models), its.role, number(fmean(its.values))] for its in scan.alignments]
    return Table(title="Alignment", header=["models", "role", "top-5 alignment"], rows=rows)


def charts(scan: Scan) -> list[Chart]:
    def panel(title: str, y_label: str, curve: Callable[[int, Scanned], list[Line]], x_label: str = "layer") -> Panel:
        lines = [line for place, model in enumerate(scan.models) for line in curve(place, model) if any(line.y)]
        return Panel(title=title, x_label=x_label, y_label=y_label, lines=lines, log_x=x_label == "directions kept, k")

    def by_role(field: str, y_label: str, floor: str | None = None) -> list[Panel]:
        def of_role(role: str) -> Panel:
            def curve(place: int, model: Scanned) -> list[Line]:
                alike = [matrix for matrix in model.matrices if matrix.role == role and matrix.layer is not None]
                x = sorted({matrix.layer for matrix in alike if matrix.layer is not None})
                y, noise = (
                    [_mean([getattr(its, name) for its in alike if its.layer == layer]) for layer in x]
                    for name in (field, floor or field)
                )
                return [_line(model.name, place, y, x), *[_line("its noise", place, noise, x, "dotted")] * bool(floor)]

            return panel({"attn": "attention Q or QKV", "mlp": "MLP up projection"}[role], y_label, curve)

        return [of_role("attn"), of_role("mlp")]

    def listed(field: str, y_label: str) -> Panel:
        return panel("", y_label, lambda place, model: [_line(model.name, place, getattr(model, field) or [])])

    def ablation(place: int, model: Scanned) -> list[Line]:
        if not (its := model.ablation):
            return []
        x = [cut.k for cut in its.cuts]
        return [
            _line(model.name, place, [cut.reward for cut in its.cuts], x),
            _line("full rank", place, [its.full_rank_reward] * len(x), x, "dashed"),
            _line("base", place, [its.base_reward] * len(x), x, "dotted"),
        ]

    def aligned(role: str) -> Panel:
        alike = enumerate(its for its in scan.alignments if its.role == role)
        lines = [_line(" – ".join(its.models), place + 3, its.values, its.layers) for place, its in alike]
        return Panel(title=role, x_label="layer", y_label="alignment", lines=lines)

    figures = {
        "Effective rank": by_role("effective_rank", "effective rank", "noise_rank"),
        "Size of the delta": by_role("frobenius", "Frobenius norm", "noise_frobenius"),
        "Top-1 energy": by_role("top1_energy", "share of the squared norm"),
        "Activation cosine with base": [listed("activation_cosine", "cosine")],
        "Reward with the top k directions": [panel("", "mean reward", ablation, "directions kept, k")],
        "SAE features": [listed("jaccard", "Jaccard with base"), listed("changed_features", "features changed")],
        "Alignment of the top five directions": [aligned("attn"), aligned("mlp")],
    }
    drawn = {title: [its for its in panels if its.lines] for title, panels in figures.items()}
    return [Chart(title=title, caption="", panels=panels) for title, panels in drawn.items() if panels]


def _line(
    label: str,
    place: int,
    y: Sequence[float | None],
    x: Sequence[int] = (),
    style: Literal["solid", "dashed", "dotted"] = "solid",
) -> Line:
    points = list(y)
    return Line(
        label=label, methods=(str(place),), x=list(x or range(len(y))), y=points, low=points, high=points, style=style
    )
