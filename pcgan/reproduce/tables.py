"""Results as text: mean ± standard deviation, next to the paper's."""

import math
import statistics
from collections.abc import Sequence
from typing import TypeAlias

from pcgan.errors import escape_control_characters
from pcgan.reproduce.experiments import Variant
from pcgan.reproduce.results import Result

VariantResults: TypeAlias = Sequence[tuple[Variant, Sequence[Result]]]  # a result for each seed

HEADINGS = {"frechet": "d_F²", "f1": "F1", "v_c": "V_c", "v_f": "V_f"}


def compute_mean_and_std(runs: Sequence[Result], column: str) -> list[float]:
    """Over the runs that did not diverge. One run gives only a mean, and none an empty list."""
    values = [run.values[column] for run in runs if run.failure is None]
    return values if len(values) < 2 else [statistics.fmean(values), statistics.stdev(values)]


def format_mean_and_std(numbers: Sequence[float], digits: int = 3) -> str:
    """With the decimals that give the mean at most `digits` significant digits.

    >>> [format_mean_and_std(numbers) for numbers in ([4894.2, 665.1], [0.2, 0.0213], [])]
    ['4894 ± 665', '0.200 ± 0.021', '']
    """
    if numbers and abs(numbers[0]) >= 1:
        digits -= math.floor(math.log10(abs(numbers[0]))) + 1
    return " ± ".join(f"{number:.{max(digits, 0)}f}" for number in numbers)


def format_table(results: VariantResults, columns: Sequence[str]) -> str:
    """A Markdown table that is also aligned in a terminal."""
    published = {column for variant, _ in results for column in variant.published}
    rows = [[""]]
    for column in columns:
        rows[0] += [HEADINGS.get(column, column)] + ["paper"] * (column in published)
    for variant, runs in results:
        failure_count = sum(run.failure is not None for run in runs)
        suffix = f" ({failure_count} of {len(runs)} diverged)" if failure_count else ""
        rows.append([escape_name(variant.name) + suffix])
        for column in columns:
            rows[-1].append(format_mean_and_std(compute_mean_and_std(runs, column)))
            if column in published:
                numbers = variant.published.get(column, [])
                rows[-1].append(
                    format_mean_and_std(numbers, 2 if numbers and numbers[0] < 1 else 3)
                )
    widths = [max(map(len, cells)) for cells in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)


def escape_name(name: str) -> str:
    """Escapes what a terminal or a Markdown table would interpret."""
    return escape_control_characters(name).replace("|", r"\|")
