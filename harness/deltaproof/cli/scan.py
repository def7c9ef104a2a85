"""`deltaproof scan`: what fine-tunes changed in their base model."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path

from deltaproof.errors import require
lazy from deltaproof.cache.entries import write_atomically
lazy from deltaproof.report import scan as report
lazy from deltaproof.scanning.scan import scan


def declare(add_command: Callable[..., ArgumentParser]) -> None:
    parser = add_command("scan", help="measure what fine-tunes changed in their base model")
    add = parser.add_argument
    add("base", metavar="BASE", help="a folder, or a hub name with an optional @revision")
    add("tuned", metavar="TUNED", nargs="+", help="the same, or a LoRA adapter")
    add("--json", metavar="FILE", type=Path)
    add("--html", metavar="FILE", type=Path)
    add("--prompts", metavar="FILE", help="adds the activation cosine and the KL from base")
    add("--reward", metavar="MODEL:LABEL", help="adds the ablation curve")
    add("--sae", metavar="SAES", help="a SAELens release, a folder, or `train`: adds the feature overlap")
    add("--completions", type=int, default=200, metavar="N")
    add("--no-chat", dest="chat", action="store_false", help="do not wrap prompts in the model's chat template")
    add("--device", default="auto", help="cpu, cuda or cuda:N")
    parser.set_defaults(run=run)


def run(arguments: Namespace) -> int:
    inputs = [Path(name).resolve() for name in (arguments.base, *arguments.tuned, arguments.prompts) if name]
    for file in filter(None, (arguments.json, arguments.html)):
        taken = file.exists() and (file.is_dir() or not {file.resolve(), file.resolve().parent}.isdisjoint(inputs))
        require(not taken, f"{file} is a folder or belongs to an input; pass another file to --json or --html.")
    options = {name: getattr(arguments, name) for name in ("prompts", "reward", "sae", "completions", "chat", "device")}
    result = scan(arguments.base, *arguments.tuned, **options)
    print(report.text(result))
    if arguments.json:
        write_atomically(arguments.json, result.model_dump_json(indent=1))
    if arguments.html:
        write_atomically(arguments.html, report.html(result))
    return 0
