"""An evaluation as one HTML page."""

from functools import cache
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from pcgan.data import ColumnFormat, Dataset, to_dataframe
from pcgan.evaluation.report import figures, summary
from pcgan.evaluation.report.results import Evaluation, select_notable_support, sort_worst_first
from pcgan.evaluation.scoring.categories import format_value

_MAX_COLUMN_COUNT = 16


def render_page(report: Evaluation) -> str:
    real, fake = report.examples
    return _load_template().render(
        report=report,
        summary=summary,
        figures=figures,
        support=select_notable_support(report.support),
        kind=real.kind,
        shape=" × ".join(map(str, real.shape[1:])) or "1",
        # Only file names: the page gets shared, and directory names can be private.
        sources=[Path(data.source).name for data in (real, fake)],
        **_build_sample_context(real, fake),
    )


@cache
def _load_template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("pcgan.evaluation.report", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        number=summary.format_number,
        floor=summary.format_floor,
        percent=summary.format_percent,
        count="{:,}".format,
        worst_first=sort_worst_first,
    )
    return environment.get_template("page.html")


def _build_sample_context(real_data: Dataset, fake_data: Dataset) -> dict[str, Any]:
    """Return the template variables of the section that shows samples."""
    real, fake = (data[:].astype(float) for data in (real_data, fake_data))
    if real_data.kind != "table":
        ndim = 2 if real_data.kind == "field" else 1
        real, fake = (x.reshape(len(x), -1, *x.shape[-ndim:]) for x in (real, fake))
        channels = figures.select_worst_channels(real, fake)
        note = f" Of {real.shape[1]} channels, these {len(channels)} differ most."
        plot_samples = figures.plot_fields if ndim == 2 else figures.plot_signals
        return {
            "channel_note": note if len(channels) < real.shape[1] else "",
            "sample_figures": plot_samples(real, fake, channels),
        }
    real, fake = real.reshape(len(real), -1), fake.reshape(len(fake), -1)
    names = real_data.columns or [f"columns[{i}]" for i in range(real.shape[1])]
    formats = real_data.formats or [ColumnFormat()] * len(names)
    numeric = [i for i, column_format in enumerate(formats) if not column_format.labels]
    pairs = real[:, numeric], fake[:, numeric], [names[i] for i in numeric]
    return {
        "sample_figures": figures.plot_column_pairs(*pairs) if len(numeric) > 1 else [],
        "columns": names[:_MAX_COLUMN_COUNT],
        "rows": {"real": _format_rows(real_data), "generated": _format_rows(fake_data)},
    }


def _format_rows(data: Dataset) -> list[list[str]]:
    formats = data.formats or [ColumnFormat()] * data.sample_size
    rows = data[:4].reshape(4, -1)[:, :_MAX_COLUMN_COUNT]
    return [list(map(_format_cell, row.tolist(), formats)) for row in rows]


def _format_cell(value: float, column_format: ColumnFormat) -> str:
    if np.isnan(value):
        return ""
    if column_format.time_step and abs(value) < 9e9:  # pandas holds no later time
        return str(to_dataframe([value], None, [column_format]).iloc[0, 0])
    if column_format.labels or value.is_integer() or abs(value) >= 1e6:
        return format_value(value, column_format.labels)
    return f"{value:.6g}"
