"""Read a table of numbers from delimited text."""

import csv
import io
import os
import re
from pathlib import Path

import numpy as np
import pandas as pd

from xstmix.errors import warn

_MISSING = {"", "n/a", "na", "#n/a", "null", "none"}
_COMMENT = re.compile(r"sep=|#(?!N/A|[A-Z/0]+[!?])")  # #N/A and #DIV/0! are a spreadsheet's cells
_DECIMAL_COMMA = re.compile(r"[-−+]?\d*,\d+(?:[eE][-+]?\d+)?")
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d(?:[T ][\d:.]+)?")
_THOUSANDS = re.compile(r"[-−+]?[1-9]\d{0,2},\d{3}")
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
    rows = rows[has_header:]
    for line, cells in rows:
        if len(cells) != len(names):
            raise ValueError(
                f"{path}: line {line} has {len(cells)} columns but line {first_line} has {len(names)}. "
                "Keep one header line, then one row for each frame, with n/a for missing values."
            )
    keep = [
        n for n, name in enumerate(names) if _holds_data(name if has_header else None, [r[n] for _, r in rows], path)
    ]
    columns = {n: _column(names[n], {line: cells[n] for line, cells in rows}, path) for n in keep}
    return pd.DataFrame(columns).set_axis([names[n] for n in keep], axis=1)


def _column(name: str, cells: dict[int, str], path: object) -> np.ndarray:
    """Numbers, or ISO dates, from the cell on each line."""
    if cells and all(map(_ISO_DATE.fullmatch, cells.values())):
        return np.array(list(cells.values()), "datetime64[us]")
    numbers = {line: _number(cell) for line, cell in cells.items()}
    for line, number in numbers.items():
        if number is None:
            raise ValueError(
                f"{path}: line {line}, column {name!r}: {cells[line]!r} is not a number. Keep one header line with "
                "no title or units, and write numbers as in 1234.5, or n/a."
            )
    return np.array(list(numbers.values()), float)


def _holds_data(name: str | None, cells: list[str], path: object) -> bool:
    """Spreadsheets pad with empty columns, pandas and R write row numbers under no name, and people add remarks."""
    if name == "" or (name is None and not any(cells)):
        return False
    filled = [cell for cell in cells if cell.lower() not in _MISSING]
    if filled and all(_number(cell) is None and not re.search(r"\d|^#", cell) for cell in filled):
        warn(f"{path}: column {name!r} holds words such as {filled[0]!r} and no number, and is left out.")
        return False
    return True


def _rows(text: str) -> list[tuple[int, list[str]]]:
    """Line number and cells of each row that is neither blank nor a comment."""
    lines = ["" if _COMMENT.match(line) else line for line in text.splitlines()]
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
    return _with_decimal_points([(line, cells) for line, cells in rows if any(cells)])


def _with_decimal_points(rows: list[tuple[int, list[str]]]) -> list[tuple[int, list[str]]]:
    """Read commas as decimal marks if no number has a point, and some comma cannot be one that parts thousands."""
    cells = [cell for _, row in rows for cell in row]
    commas = {cell for cell in cells if "," in cell and _DECIMAL_COMMA.fullmatch(cell)}
    if all(map(_THOUSANDS.fullmatch, commas)) or any("." in cell and _number(cell) is not None for cell in cells):
        return rows
    return [(line, [cell.replace(",", ".") if cell in commas else cell for cell in row]) for line, row in rows]


def _number(cell: str) -> float | None:
    try:
        return np.nan if cell.lower() in _MISSING else float(cell.replace("−", "-"))
    except ValueError:
        return None


def _unescaped(name: str) -> str:
    return name[1:] if name.startswith("'") and name[1:].startswith(FORMULA_STARTS) else name
