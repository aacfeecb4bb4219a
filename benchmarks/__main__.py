"""Measure the manual's tables, and write them into docs/benchmarks.md.

python -m benchmarks [name of a table ...]
"""

import re
import sys
from pathlib import Path

import pandas as pd

from benchmarks import accuracy, coverage, mixed_models, speed

PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"
TABLES = {
    "accuracy": accuracy.accuracy,
    "coverage": coverage.coverage,
    "statements": coverage.other_statements,
    "mixed-coverage": mixed_models.coverage,
    "mixed-accuracy": mixed_models.real,
    "speed": speed.speed,
}


def markdown(table: pd.DataFrame) -> str:
    cells = table.map(
        lambda x: "" if pd.isna(x) else x if isinstance(x, str) else f"{x:.2f}"
    ).reset_index()
    rows = [list(cells), ["---"] * cells.shape[1], *cells.to_numpy()]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(TABLES):
        sys.exit(f"There is no table {', '.join(unknown)}. Pick from {', '.join(TABLES)}.")
    for name in sys.argv[1:] or TABLES:
        print(text := markdown(TABLES[name]()), flush=True)
        before, marker, after = PAGE.read_text().partition(f"<!-- table: {name} -->\n\n")
        PAGE.write_text(before + marker + text + re.sub(r"\A(\|.*\n)*", "", after))
