"""Reading prompt and pair files: plain text, JSON lines, CSV, TSV and Parquet."""

import csv
import io
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from deltaproof.errors import InputError, require

TAG = re.compile(r"</?(?:br|p|i|b|u|em|strong|hr|div|span|a|ul|ol|li)(?:\s[^<>]*|/)?>", re.IGNORECASE)
TEXT_COLUMNS = ("prompt", "text", "review")

Row = tuple[int, dict[str, Any]]
"""A line number, and that line's values by column."""


class TextPair(NamedTuple):
    prompt: str
    chosen: str
    rejected: str


def read_texts(path: Path, option: str) -> list[str]:
    """The file's texts without HTML tags and with single spaces. Empty rows are passed over."""
    cells = (_cell(path, row, TEXT_COLUMNS, option) for row in _rows(path, TEXT_COLUMNS, option))
    texts = [text for cell in cells if (text := " ".join(TAG.sub(" ", cell).split()))]
    require(texts, f"{path.name} holds no text; pass a file with at least one prompt to {option}.")
    return texts


def read_pairs(path: Path, option: str) -> list[TextPair]:
    """The file's pairs as written: a completion's leading space is part of it."""
    pairs = []
    for row in _rows(path, TextPair._fields, option):
        pair = TextPair(*(_cell(path, row, [column], option) for column in TextPair._fields))
        require(
            pair.prompt.strip(), f"Line {row[0]} of {path.name} has an empty prompt; fix the file given to {option}."
        )
        pairs.append(pair)
    require(pairs, f"{path.name} holds no pairs; pass a file with prompt, chosen and rejected to {option}.")
    return pairs


def _cell(path: Path, row: Row, columns: Sequence[str], option: str) -> str:
    line, values = row
    value = next((values[column] for column in columns if column in values), None)
    if not isinstance(value, str):
        wanted = " or ".join(columns)
        raise InputError(f"Line {line} of {path.name} has no text under {wanted}; fix the file given to {option}.")
    return value


def _rows(path: Path, columns: Sequence[str], option: str) -> list[Row]:
    readers = {".jsonl": _json_lines, ".ndjson": _json_lines, ".csv": _table, ".tsv": _table, ".parquet": _parquet}
    readers |= {".txt": _lines, "": _lines}
    reader = readers.get(path.suffix.lower())
    if reader is None:
        raise InputError(
            f"{option} reads .txt, .jsonl, .csv, .tsv and .parquet files, and {path.name} is none of them."
        )
    try:
        rows = list(reader(path, columns))
    except UnicodeDecodeError:
        raise InputError(f"{path.name} is not UTF-8; save it as UTF-8 and pass it to {option} again.") from None
    except (OSError, ValueError, csv.Error, RecursionError) as error:
        raise InputError(f"Cannot read {path.name} ({error}); pass another file to {option}.") from None
    return [
        (line, {_column(name): value for name, value in values.items()})
        for line, values in rows
        if any(str(value or "").strip() for value in values.values())
    ]


def _column(name: str) -> str:
    return name.strip().lower()


def _read(path: Path) -> str:
    return path.read_text(encoding="utf-8-sig")


def _lines(path: Path, columns: Sequence[str]) -> Iterator[Row]:
    for number, line in enumerate(_read(path).split("\n"), 1):
        yield number, {"text": line}


def _json_lines(path: Path, columns: Sequence[str]) -> Iterator[Row]:
    for number, line in enumerate(_read(path).split("\n"), 1):
        try:
            value = json.loads(line.strip() or "{}")
        except json.JSONDecodeError as error:
            raise ValueError(f"line {number} is not JSON: {error.msg}") from None
        yield number, value if isinstance(value, dict) else {"text": value}


def _table(path: Path, columns: Sequence[str]) -> Iterator[Row]:
    """The header is the first line that names a wanted column, and it shows the separator."""
    lines = io.StringIO(_read(path))
    for start, line in enumerate(lines, 1):
        for separator in "\t;|,":
            header = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            if any(_column(name) in columns for name in header):
                spaced = line.count(f"{separator} ") == line.count(separator)  # then the spaces are no part of a cell
                rows = csv.reader(lines, delimiter=separator, strict=True, skipinitialspace=spaced)
                for cells in rows:
                    if any(cells[len(header) :]):
                        raise ValueError(f"line {start + rows.line_num} has more cells than the header; quote its text")
                    yield start + rows.line_num, dict(zip(header, cells, strict=False))
                return
    raise ValueError(f"no header line names a column {' or '.join(columns)}")


def _parquet(path: Path, columns: Sequence[str]) -> Iterator[Row]:
    import pyarrow.parquet

    yield from enumerate(pyarrow.parquet.read_table(path).to_pylist(), 1)
