"""Read a table of numbers from delimited text."""

import csv
import io
import os
from pathlib import Path

import numpy as np
import pandas as pd

_MISSING = {"", "n/a", "na", "#n/a", "null", "none"}
FORMULA_STARTS = ("=", "+", "-", "@")


def decode(content: bytes, name: object) -> str:
    """The text of the UTF-8 file `name`."""
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(f"{name} is not UTF-8 text (see byte {error.start}). Save it as UTF-8.") from None


def read_numbers(path: str | os.PathLike[str]) -> pd.DataFrame:
    """Columns split by tabs, semicolons, commas or spaces, under an optional header; ``n/a`` and blanks are NaN."""
    rows = _rows(decode(Path(path).expanduser().read_bytes(), path))
    if not rows:
        raise ValueError(f"{path} is empty. Expected one row of numbers for each frame.")
    first_line, first = rows[0]
    has_header = any(_number(cell) is None for cell in first)
    names = [_unescaped(cell) for cell in first] if has_header else [str(n + 1) for n in range(len(first))]
    values = np.empty((len(rows) - has_header, len(names)))
    for row, (line, cells) in zip(values, rows[has_header:], strict=True):
        if len(cells) != len(names):
            raise ValueError(
                f"{path}: line {line} has {len(cells)} columns but line {first_line} has {len(names)}. "
                "Keep one header line, then one row for each frame, with n/a for missing values."
            )
        for column, cell in enumerate(cells):
            if (number := _number(cell)) is None:
                raise ValueError(
                    f"{path}: line {line}, column {names[column]!r}: {cell!r} is not a number. Keep one header line, "
                    "and write numbers as in 1234.5, with a decimal point and no units, or n/a."
                )
            row[column] = number
    # Spreadsheets pad with empty columns, and pandas and R write their row numbers under an empty name.
    keep = [n for n, name in enumerate(names) if (name if has_header else not np.isnan(values[:, n]).all())]
    return pd.DataFrame(values[:, keep], columns=[names[n] for n in keep])


def _rows(text: str) -> list[tuple[int, list[str]]]:
    """Line number and cells of each row that is neither blank nor a comment."""
    lines = ["" if line.startswith(("#", "sep=")) else line for line in text.splitlines()]
    first = next((line for line in lines if line.strip()), "")
    delimiter = next((mark for mark in "\t;," if mark in first), None)
    if delimiter is None:
        filled = [line.split() for line in lines if line.strip()]
        if all(len(cells) == 1 for cells in filled[1:]) and len(filled) > 1:  # one column, maybe with a long name
            delimiter = "\t"
        else:
            lines, delimiter = [" ".join(line.split()) for line in lines], " "
    reader = csv.reader(io.StringIO("\n".join(lines)), delimiter=delimiter, skipinitialspace=True)
    rows = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    return [(line, cells) for line, cells in rows if any(cells)]


def _number(cell: str) -> float | None:
    try:
        return np.nan if cell.lower() in _MISSING else float(cell.replace("−", "-"))
    except ValueError:
        return None


def _unescaped(name: str) -> str:
    return name[1:] if name.startswith("'") and name[1:].startswith(FORMULA_STARTS) else name
