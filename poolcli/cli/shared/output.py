"""What commands print. Users' text is never read as markup, and rich is imported only where it is used."""

import contextlib
import dataclasses
import json
import math
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from poolcli.core import dtypes
from poolcli.errors import PoolError
from poolcli.tensors.blocks import Source
from poolcli.tensors.writing import naming_failures

_PRINTED_WHOLE = 1000  # elements
_STATISTICS_STEP = 2**20
_STATUS_SECONDS = 15
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def printable(text: str, encoding: str | None = None) -> str:
    """Escapes what could steer a terminal, break XML or fail to encode."""
    text = _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)
    return text.encode(encoding or "utf-8", "backslashreplace").decode(encoding or "utf-8")


def say(*lines: str) -> None:
    if sys.stdout is None:
        raise PoolError("cannot write standard output: it is closed")
    with naming_failures("standard output"):
        print(printable("\n".join(lines), sys.stdout.encoding), flush=True)


def note(text: str) -> None:
    if sys.stderr is not None:
        with contextlib.suppress(OSError):
            print(printable(text), file=sys.stderr, flush=True)


def print_json(value: object) -> None:
    say(json.dumps(_plain(value), allow_nan=False))


def table(headings: Sequence[str], rows: Iterable[Sequence[object]], numeric: bool = False) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    drawn = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for number, heading in enumerate(headings):
        drawn.add_column(heading, justify="right" if numeric and number else "left", overflow="fold")
    for row in rows:
        drawn.add_row(*(Text(printable(str(cell), sys.stdout.encoding)) for cell in row))
    console = Console(width=None if sys.stdout.isatty() else 400)
    with console.capture() as captured:
        console.print(drawn)
    with naming_failures("standard output"):
        print("\n".join(line.rstrip() for line in captured.get().splitlines()), flush=True)


@contextlib.contextmanager
def progress(label: str, total: int, shown: bool = True) -> Iterator[Callable[[int], None]]:
    """A bar on a terminal, and nothing elsewhere. Gives a function that advances it."""
    if not (shown and sys.stderr and sys.stderr.isatty()):
        yield lambda _: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(label, total=total or None)
        yield lambda done: bar.advance(task, done)


@contextlib.contextmanager
def status(shown: bool = True) -> Iterator[Callable[[str, float], None]]:
    """Gives a function that takes what has been done, and its share. A log gets a line now and then, not a bar."""
    if shown and sys.stderr and sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import Progress

        with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
            task = bar.add_task("starting", total=1)
            yield lambda text, share: bar.update(task, description=text, completed=share)
        return
    last = time.monotonic()

    def tell(text: str, share: float) -> None:
        nonlocal last
        if shown and time.monotonic() - last > _STATUS_SECONDS:
            last = time.monotonic()
            note(f"{share:.0%}: {text}")

    yield tell


def print_tensor(tensor: Source) -> None:
    heading = f"shape {tensor.shape}, {tensor.dtype.name}"
    if tensor.array.size <= _PRINTED_WHOLE:
        say(heading, np.array2string(dtypes.numbers(tensor.array), max_line_width=100, floatmode="unique"))
    else:
        say(heading, ", ".join(f"{name} {value}" for name, value in statistics(tensor).items()))


def statistics(tensor: Source) -> dict[str, Any]:
    """NaN is counted, and left out of the rest."""
    flat, lows, highs, total, count = tensor.array.reshape(-1), [], [], 0.0, 0
    for start in range(0, flat.size, _STATISTICS_STEP):
        values = dtypes.numbers(flat[start : start + _STATISTICS_STEP])
        values = values[~np.isnan(values)]
        if values.size:
            lows.append(values.min())
            highs.append(values.max())
            with np.errstate(all="ignore"):
                total, count = total + float(values.sum(dtype=np.float64)), count + values.size
        if tensor.release:
            tensor.release()
    mean = float(f"{total / count:.7g}") if count else math.nan
    low, high = (dtypes.plain(pick(found)) if found else math.nan for pick, found in ((min, lows), (max, highs)))
    return {"min": low, "max": high, "mean": mean, "nan": flat.size - count}


def _plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = dataclasses.asdict(value)
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
