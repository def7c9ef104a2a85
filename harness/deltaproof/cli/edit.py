"""`deltaproof edit` and `deltaproof merge`: a base model plus chosen directions of deltas."""

import math
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path

from deltaproof.errors import require
lazy from deltaproof.cache.entries import new_folder
lazy from deltaproof.cache.store import one_off
lazy from deltaproof.inputs import Model
lazy from deltaproof.weights.editing import Term, write_adapter, write_model
lazy from deltaproof.weights.pairing import Pair


def declare(add_command: Callable[..., ArgumentParser]) -> None:
    edit = add_command("edit", help="keep or remove the top directions of a fine-tune's delta")
    merge = add_command("merge", help="add several fine-tunes' deltas to their base")
    for parser, count in ((edit, 1), (merge, "+")):
        parser.add_argument("base", metavar="BASE")
        parser.add_argument("tuned", metavar="TUNED", nargs=count)
        parser.add_argument("-o", "--output", required=True, type=Path, metavar="DIR", help="a new folder")
        parser.add_argument("--lora", action="store_true", help="write a PEFT adapter for BASE")
        cut = parser.add_mutually_exclusive_group(required=parser is edit)
        cut.add_argument("--keep", type=int, metavar="K", help="only the top K directions of each matrix")
        cut.add_argument("--remove", type=int, metavar="K", help="all but the top K")
        parser.set_defaults(run=run, weights=None)
    merge.add_argument("--weights", type=float, nargs="+", metavar="W", help="one factor for each delta (default: 1)")


def run(arguments: Namespace) -> int:
    weights = arguments.weights or [1.0] * len(arguments.tuned)
    require(len(weights) == len(arguments.tuned), "--weights takes one number for each TUNED model.")
    require(all(map(math.isfinite, weights)), "--weights must be finite.")
    require(all(k is None or k > 0 for k in (arguments.keep, arguments.remove)), "K must be at least 1.")
    store = one_off("scan")
    with new_folder(arguments.output) as out:
        base = Model(arguments.base, "BASE")
        terms = [
            Term(Pair(base, Model(name, "TUNED"), store), weight, arguments.remove or 0, arguments.keep)
            for name, weight in zip(arguments.tuned, weights, strict=True)
        ]
        if arguments.lora:
            write_adapter(terms, arguments.base.partition("@")[0], out)
        else:
            write_model(terms, out)
    print(f"Saved to {arguments.output}")
    return 0
