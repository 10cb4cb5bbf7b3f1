"""Telling a column of labels from a numeric column with invalid cells."""

from collections import Counter
from typing import Any

import numpy as np

from pcgan.data.cells import MISSING_MARKERS, match_cells
from pcgan.data.columns import Column
from pcgan.errors import InputError

_NUMBER = r"[-+−]?(\d+{0}?\d*|{0}\d+)([eE][-+−]?\d+)?"
_CODE = r"0\d+|-?\d{16,}"  # zero-padded, or too long for a float
# A number as a spreadsheet displays it: (2.5), 2.5-, $5, 12%, 1,234.5, or with the other mark.
_FORMATTED_NUMBER = (
    r"[-+−(]?[$€£]?\pZ?[-−]?(\d+|\d{1,3}([.,'’\pZ]\d{3})+)([.,]\d+([eE][-+]?\d+)?)?\pZ?[$€£%]?[-)]?"
)


class TypoDetector:
    """Counts each class of cell over the chunks of a text column."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.distinct_counts: Counter[str] = Counter()  # the maximum over the chunks
        self.first_cells: dict[str, tuple[str, int]] = {}  # with their rows
        self.decimal_mark = "."

    def update(self, column: Column, row_numbers: Any, decimal_mark: str) -> None:
        import pyarrow as pa

        labels, self.decimal_mark = pa.array(column.format.labels, pa.string()), decimal_mark
        is_number = match_cells(labels, _NUMBER.format(f"[{decimal_mark}]"))
        is_formatted = match_cells(labels, _FORMATTED_NUMBER) & ~is_number
        is_marker = np.asarray(pa.compute.is_in(labels, pa.array(MISSING_MARKERS)))
        classes = {"number": is_number, "formatted": is_formatted, "marker": is_marker}
        classes["word"] = ~(is_number | is_formatted | is_marker)
        if (is_number | is_formatted).any():
            classes["code"] = match_cells(labels, _CODE)
            classes["fraction"] = (is_number | is_formatted) & match_cells(labels, r".*[.,'’].*")
        codes = np.nan_to_num(column.values, nan=len(labels)).astype(np.intp)
        for name, mask in classes.items():
            if len(rows := np.flatnonzero(np.append(mask, False)[codes])):
                self.counts[name] += len(rows)
                self.distinct_counts[name] = max(self.distinct_counts[name], int(mask.sum()))
                first = column.format.labels[codes[rows[0]]], row_numbers[rows[0]]
                self.first_cells.setdefault(name, first)

    def validate(self, source: str, column: str, text_hint: str) -> None:
        """Raise an error that names the first invalid cell, unless the column holds labels."""
        if (name := self._find_invalid_class()) is None:
            return
        cell, row = self.first_cells[name]
        hint = "make it a number or an empty cell"
        if name == "formatted":
            hint = (
                f"write every number like -1234{self.decimal_mark}5, with one decimal mark and no "
                "thousands separators"
            )
        raise InputError(
            f"{source} has {cell[:40]!r} in row {row}, column {column}, which is otherwise "
            f"numeric; {hint}, select other columns with --columns, or {text_hint}"
        )

    def _find_invalid_class(self) -> str | None:
        counts, distinct = self.counts, self.distinct_counts
        number_count, word_count = counts["number"] + counts["formatted"], counts["word"]
        if number_count < max(word_count, 1) or (counts["code"] and not counts["fraction"]):
            return None
        if word_count:  # integers beside words may be labels: 1, 2, 3+
            is_rare = word_count <= max(1, number_count // 100) and number_count >= 3
            is_measured = counts["fraction"] or distinct["number"] >= 10 * distinct["word"]
            return "word" if is_rare or is_measured else None
        if counts["formatted"]:
            is_measured = counts["fraction"] or distinct["formatted"] >= 10
            return "formatted" if counts["number"] or is_measured else None
        return "marker" if counts["marker"] else None
