"""Reading files of prompts, pairs and examples: plain text, JSON lines, CSV, TSV and Parquet."""

import csv
import json
import re
import unicodedata
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

lazy import pyarrow.parquet

from deltaproof.errors import InputError, require

TAG = re.compile(r"</?(?:br|p|i|b|u|em|strong|hr|div|span|a|ul|ol|li)(?:\s[^<>]*|/)?>", re.IGNORECASE)
TEXT_COLUMNS = ("prompt", "text", "review")
LABELS = {"true": True, "1": True, "1.0": True, "false": False, "0": False, "0.0": False}
MAX_BYTES, MAX_CHARACTERS, MAX_NESTING = 2 * 10**9, 5 * 10**6, 100

Rows = Iterator[tuple[int, dict[str, Any]]]
"""Line numbers, each with that line's values by column."""


class TextPair(NamedTuple):
    prompt: str
    chosen: str
    rejected: str


class TextExample(NamedTuple):
    prompt: str
    completion: str
    label: bool


class _Row(NamedTuple):
    values: dict[str, Any]
    place: str
    option: str

    def fault(self, what: str) -> InputError:
        return InputError(f"{self.place} {what}; fix the file given to {self.option}.")

    def text(self, *columns: str) -> str:
        value = next((self.values[column] for column in columns if column in self.values), None)
        if not isinstance(value, str):
            raise self.fault(f"has no text under {' or '.join(columns)}")
        if len(value) > MAX_CHARACTERS:
            raise self.fault(f"has a text of over {MAX_CHARACTERS:,} characters")
        if not _is_text(value):
            raise self.fault("is not UTF-8, or holds a zero byte")
        return unicodedata.normalize("NFC", value)

    def prompt(self) -> str:
        if not (text := self.text("prompt")).strip():
            raise self.fault("has an empty prompt")
        return text

    def label(self) -> bool:
        if (word := str(self.values.get("label", True)).strip().lower()) not in LABELS:
            raise self.fault("has a label that is not true, false, 1 or 0")
        return LABELS[word]


def read_texts(path: Path, option: str) -> list[str]:
    """The file's texts without HTML tags and with single spaces. Empty rows are passed over."""
    cells = (row.text(*TEXT_COLUMNS) for row in _rows(path, TEXT_COLUMNS, option))
    texts = [text for cell in cells if (text := " ".join(TAG.sub(" ", cell).split()))]
    require(texts, f"{path.name} holds no text; pass a file with at least one prompt to {option}.")
    return texts


def read_pairs(path: Path, option: str) -> list[TextPair]:
    """The file's pairs as written: a completion's leading space is part of it."""
    rows = _rows(path, TextPair._fields, option)
    pairs = [TextPair(row.prompt(), row.text("chosen"), row.text("rejected")) for row in rows]
    require(pairs, f"{path.name} holds no pairs; pass a file with prompt, chosen and rejected to {option}.")
    return pairs


def read_examples(path: Path, option: str) -> list[TextExample]:
    """Every completion is wanted in a file that has no labels."""
    rows = list(_rows(path, TextExample._fields, option))
    require(rows, f"{path.name} holds no examples; pass a file with prompt and completion to {option}.")
    if bare := next((row for row in rows if ("label" in row.values) != ("label" in rows[0].values)), None):
        raise bare.fault("differs from the first in having a label")
    return [TextExample(row.prompt(), row.text("completion"), row.label()) for row in rows]


def _rows(path: Path, columns: Sequence[str], option: str) -> Iterator[_Row]:
    readers = {".jsonl": _json_lines, ".ndjson": _json_lines, ".csv": _table, ".tsv": _table, ".parquet": _parquet}
    readers |= {".txt": _plain, "": _plain}
    known = path.suffix.lower() in readers
    require(known, f"{option} reads .txt, .jsonl, .csv, .tsv and .parquet files, and {path.name} is none of them.")
    try:
        _check_size(path.stat().st_size)
        for line, values in readers[path.suffix.lower()](path, columns):
            if any(str(value or "").strip() for value in values.values()):
                yield _Row({_column(name): its for name, its in values.items()}, f"Line {line} of {path.name}", option)
    except (OSError, ValueError, csv.Error) as error:
        raise InputError(f"Cannot read {path.name} ({error}); pass another file to {option}.") from None


def _column(name: str) -> str:
    return name.strip().lower()


def _check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise ValueError(f"it holds over {MAX_BYTES // 10**9} GB")


def _lines(path: Path) -> Iterator[str]:
    with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
        for number, line in enumerate(iter(partial(file.readline, MAX_CHARACTERS + 1), ""), 1):
            if len(line) > MAX_CHARACTERS:
                raise ValueError(f"line {number} has over {MAX_CHARACTERS:,} characters")
            if not _is_text(line):
                raise ValueError(f"line {number} is not UTF-8, or holds a zero byte; save the file as UTF-8")
            yield line


def _is_text(text: str) -> bool:
    """Bytes that are not UTF-8 arrive as lone surrogates, and UTF-16 is full of zeros."""
    return "\0" not in text and (text.isascii() or text.encode(errors="ignore").decode() == text)


def _plain(path: Path, columns: Sequence[str]) -> Rows:
    return ((number, {"text": line}) for number, line in enumerate(_lines(path), 1))


def _json_lines(path: Path, columns: Sequence[str]) -> Rows:
    for number, line in enumerate(_lines(path), 1):
        try:
            value = json.loads(line.strip() or "{}")
            too_deep = line.count("[") + line.count("{") > MAX_NESTING and _depth(value) > MAX_NESTING
        except RecursionError:
            too_deep = True
        except json.JSONDecodeError as error:
            raise ValueError(f"line {number} is not JSON: {error.msg}") from None
        if too_deep:
            raise ValueError(f"line {number} is nested over {MAX_NESTING} deep")
        yield number, value if isinstance(value, dict) else {"text": value}


def _depth(value: object) -> int:
    if not isinstance(value, dict | list):
        return 0
    return 1 + max(map(_depth, value.values() if isinstance(value, dict) else value), default=0)


def _table(path: Path, columns: Sequence[str]) -> Rows:
    """The header is the first line that names a wanted column, and it shows the separator."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CHARACTERS))
    lines = _lines(path)
    for start, line in enumerate(lines, 1):
        for separator in "\t;|,":
            header = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            if wanted := [name for name in map(_column, header) if name in columns]:
                if len(set(wanted)) < len(wanted):
                    raise ValueError(f"the header on line {start} names a column twice")
                spaced = line.count(f"{separator} ") == line.count(separator)  # then the spaces are no part of a cell
                rows = csv.reader(lines, delimiter=separator, strict=True, skipinitialspace=spaced)
                yield from _cells(rows, header, start)
                return
    raise ValueError(f"no header line names a column {' or '.join(columns)}")


def _cells(rows: Any, header: list[str], start: int) -> Rows:
    line = start + 1
    try:
        for cells in rows:
            if any(cells[len(header) :]):
                raise ValueError(f"line {line} has more cells than the header; quote its text")
            yield line, dict(zip(header, cells, strict=False))
            line = start + rows.line_num + 1
    except csv.Error as error:
        raise ValueError(f"the row that begins on line {line} is wrongly quoted: {error}") from None


def _parquet(path: Path, columns: Sequence[str]) -> Rows:
    file = pyarrow.parquet.ParquetFile(path)
    _check_size(sum(file.metadata.row_group(group).total_byte_size for group in range(file.num_row_groups)))
    if not (wanted := [name for name in file.schema_arrow.names if _column(name) in columns]):
        raise ValueError(f"it has no column {' or '.join(columns)}")
    return enumerate((row for batch in file.iter_batches(1024, columns=wanted) for row in batch.to_pylist()), 1)
