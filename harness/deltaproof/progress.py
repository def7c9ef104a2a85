"""Progress bars and notices, on a stream that pytest's capture can be kept away from."""

import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import TextIO

from tqdm import tqdm

stream: TextIO | None = None
"""Where progress goes; standard error unless set."""


def track[T](items: Sequence[T], label: str) -> Iterable[T]:
    """Show a bar once the work has taken two seconds. A log file gets one line a minute instead."""
    file = stream or sys.stderr
    if file.isatty():
        return tqdm(items, label, file=file, delay=2, leave=False, dynamic_ncols=True)
    return _logged(items, label)


def _logged[T](items: Sequence[T], label: str) -> Iterator[T]:
    last = time.monotonic()
    for done, item in enumerate(items):
        if time.monotonic() - last > 60:
            say(f"{label}: {done} of {len(items)}")
            last = time.monotonic()
        yield item


def say(message: str) -> None:
    file = stream or sys.stderr
    tqdm.write(printable(message), file=file)
    file.flush()


def printable(text: str) -> str:
    """Text in which escape codes and other control characters are spelled out, so that they cannot act."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)
