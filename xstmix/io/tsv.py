"""Write tab-separated tables in which text stays text."""

import re
from pathlib import Path

import pandas as pd

from xstmix.inputs.text import FORMULA_STARTS


def write_tsv(table: pd.DataFrame, path: Path) -> None:
    """Write the columns of `table`, with ``n/a`` for missing values and durations in seconds."""
    cells = table.apply(_cells).rename(columns=_as_text)
    cells.to_csv(path, sep="\t", index=False, na_rep="n/a", lineterminator="\n", encoding="utf-8")


def _cells(column: pd.Series) -> pd.Series:
    if column.dtype.kind == "m":
        return column.dt.total_seconds()
    return column if column.dtype.kind in "biufM" else column.map(_as_text, na_action="ignore").astype(object)


def _as_text(value: object) -> str:
    """One line that a spreadsheet will not run as a formula."""
    text = re.sub(r"[\x00-\x1f]", " ", str(value)).strip()
    return f"'{text}" if text.startswith(FORMULA_STARTS) else text
