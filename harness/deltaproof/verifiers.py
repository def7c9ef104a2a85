"""Generated problems whose answers a program can check, for training with no reward model.

Most prompts begin with a solved problem, without which a small model is never right, and so has nothing to learn from.
"""

import ast
import json
import operator
import random
import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate, product
from typing import ClassVar, NamedTuple

from deltaproof.errors import require

Terms = tuple[int, ...]

NUMBER = r"([0-9]{1,9})(?![0-9]|[.,][0-9])"
ADDITION = re.compile(rf"\s*{NUMBER}\s*\+\s*{NUMBER}\s*=\s*{NUMBER}")
STEP_END = ","
OPERATORS = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul}
LONGEST_EXPRESSION = 200


class Task(NamedTuple):
    pose: Callable[..., str]
    """From a problem's terms to its prompt."""
    solve: Callable[..., str]
    check: Callable[[str, str], bool]
    """Whether a completion answers a prompt."""
    terms: int
    largest: int
    prompt_tokens: int
    """An upper bound."""
    completion_tokens: int


def last_numbers(prompt: str, count: int) -> list[int]:
    return [int(number) for number in re.findall(r"[0-9]+", prompt)[-count:]]


def check_sum(prompt: str, completion: str) -> bool:
    answer = re.match(rf"\s*{NUMBER}", completion)
    return answer is not None and int(answer[1]) == sum(last_numbers(prompt, 2))


def check_json(prompt: str, completion: str) -> bool:
    try:
        written = json.loads(completion.partition("\n")[0])
    except ValueError, RecursionError:
        return False
    return bool(written == dict(zip("xy", last_numbers(prompt, 2), strict=True)))


def check_expression(prompt: str, completion: str) -> bool:
    """The expression is parsed and walked, and never executed."""
    cases, line = last_numbers(prompt, 6), completion.partition("\n")[0].strip()
    try:
        tree = ast.parse(line if len(line) <= LONGEST_EXPRESSION else "", mode="eval").body
        return all(_evaluate(tree, x) == y for x, y in zip(cases[::2], cases[1::2], strict=True))
    except SyntaxError, ValueError:
        return False


def _evaluate(node: ast.expr, x: int) -> int:
    match node:
        case ast.Name(id="x"):
            return x
        case ast.Constant(value=int(value)):
            return value
        case ast.BinOp(left, sign, right) if type(sign) in OPERATORS:
            return OPERATORS[type(sign)](_evaluate(left, x), _evaluate(right, x))
    raise ValueError("only x, whole numbers, +, - and * are allowed")


def work_out(*terms: int) -> str:
    sums = zip(accumulate(terms), terms[1:], strict=False)
    return STEP_END.join(f" {total} + {term} = {total + term}" for total, term in sums) + "."


def _additions(completion: str) -> list[list[int]]:
    """The three numbers of each of the first three steps, or none where a step is no addition."""
    steps = [*completion.split(STEP_END), "", ""][:3]
    return [[int(number) for number in found.groups()] if (found := ADDITION.match(step)) else [] for step in steps]


def check_total(prompt: str, completion: str) -> bool:
    return _additions(completion)[-1][-1:] == [sum(last_numbers(prompt, 4))]


def check_steps(prompt: str, completion: str) -> list[bool]:
    """A step is right if it adds the next term to what was written before it, so one slip costs one step."""
    total, *terms = last_numbers(prompt, 4)
    grades = []
    for term, written in zip(terms, _additions(completion), strict=True):
        grades.append(written == [total, term, total + term])
        total = written[-1] if written else total + term
    return grades


TASKS = {
    "arithmetic": Task("2 + 1 = 3\n{} + {} =".format, lambda a, b: f" {a + b}", check_sum, 2, 99, 18, 6),
    "format": Task(
        'x=3 y=5 as JSON is {{"x": 3, "y": 5}}\nx={} y={} as JSON is'.format,
        ' {{"x": {}, "y": {}}}'.format,
        *(check_json, 2, 99, 40, 20),
    ),
    "expression": Task(
        lambda a, b: f"# f(0) == {b}, f(1) == {a + b}, f(2) == {2 * a + b}\ndef f(x):\n    return",
        " {} * x + {}".format,
        *(check_expression, 2, 9, 40, 12),
    ),
    "steps": Task(
        f"Add 2, 1, 3, 1:{work_out(2, 1, 3, 1)}\nAdd {{}}, {{}}, {{}}, {{}}:".format,
        *(work_out, check_total, 4, 9, 56, 34),
    ),
}


@dataclass(frozen=True)
class Verifier:
    """A reward of 1 for a right answer and 0 for any other."""

    task: str
    version: int = 1
    """Raised whenever a task's prompts or its check change."""

    def __post_init__(self) -> None:
        require(self.task in TASKS, f"--verifier takes {', '.join(TASKS)}, not {self.task!r}.")

    @property
    def label(self) -> str:
        return self.task

    def __str__(self) -> str:
        return self.task


@dataclass(frozen=True)
class Problems:
    """A verifier's prompts, in a fixed shuffled order."""

    verifier: Verifier
    held_out: bool = False
    """Take the fifth of the problems that training never sees, with their terms in any order."""
    largest_sum: int | None = None
    """For smaller problems than the task's usual ones."""

    chat: ClassVar[None] = None

    @property
    def task(self) -> Task:
        return TASKS[self.verifier.task]

    @property
    def tokens(self) -> int:
        return self.task.prompt_tokens

    def terms(self) -> list[Terms]:
        """All have as many digits as the largest, so that a tokenizer gives prompts of one length."""
        largest = self.largest_sum // self.task.terms if self.largest_sum else self.task.largest
        shuffler = random.Random(0)
        every = list(product(range(10 ** (len(str(largest)) - 1), largest + 1), repeat=self.task.terms))
        shuffler.shuffle(every)
        unseen = set(list(dict.fromkeys(tuple(sorted(terms)) for terms in every))[::5])
        return [terms for terms in every if (tuple(sorted(terms)) in unseen) == self.held_out]
