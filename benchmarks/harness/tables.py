"""Markdown tables, and rewriting the marked parts of a page with them."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence

from .store import Record


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Return a Markdown table."""
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def number(value: float | None, digits: int = 3) -> str:
    """Round to significant digits, keeping trailing zeros. None was not measured."""
    if value is None:
        return "-"
    if not math.isfinite(value):
        return "diverged"
    if value >= 10 ** (digits - 1):
        return f"{float(f'{value:.{digits}g}'):,.0f}"
    return f"{value:#.{digits}g}".removesuffix(".")


def span(counts: Sequence[int]) -> str:
    """Return "3", or "1 to 3" where the counts differ."""
    return " to ".join(map(str, sorted({min(counts), max(counts)})))


def machines(records: Iterable[Record]) -> str:
    """Say where results were measured."""
    wording = "{hardware} (Python {python}, torch {torch}, JAX {jax}, optax {optax})"
    return "; ".join(sorted({wording.format(**record["machine"]) for record in records}))


def fill(page: str, blocks: Mapping[str, str]) -> str:
    """Put each block between the page's `<!-- NAME -->` and `<!-- /NAME -->`."""
    for name, block in blocks.items():
        opening, closing = f"<!-- {name} -->", f"<!-- /{name} -->"
        found = re.search(f"{re.escape(opening)}.*?{re.escape(closing)}", page, re.DOTALL)
        if found is None:
            raise ValueError(f"The page has no place for {name}. Add {opening} and {closing}.")
        page = f"{page[: found.start()]}{opening}\n{block}\n{closing}{page[found.end() :]}"
    return page
