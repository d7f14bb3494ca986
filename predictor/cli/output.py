"""Rows on stdout, as a table, CSV or JSON."""

import argparse
import csv
import json
import sys
from contextlib import suppress
from typing import Any


def add_format(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--format", choices=("table", "csv", "json"), default="table", help="of the output (default: table)"
    )


def print_rows(rows: list[dict[str, Any]], style: str) -> None:
    if style == "json":
        print(json.dumps(rows, indent=1))
    elif style == "csv":
        writer = csv.writer(sys.stdout, lineterminator="\n")
        columns = list(dict.fromkeys(column for row in rows for column in row))
        writer.writerow(map(_as_text, columns))
        writer.writerows([_as_text(row.get(column)) for column in columns] for row in rows)
    else:
        import tabulate  # slow to import

        tabulate.MIN_PADDING = 0  # or a dozen narrow columns would not fit a terminal
        print(tabulate.tabulate(rows, "keys", disable_numparse=True))


def print_verdict(text: str) -> None:
    """For a gate, whose exit status must not depend on whether anyone reads to the end."""
    with suppress(BrokenPipeError):
        print(text)


def _as_text(cell: Any) -> Any:
    """Keep a spreadsheet from running a name as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell
