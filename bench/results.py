"""The CPU benchmark's tables and its plot."""

import math
from collections import defaultdict
from dataclasses import replace

from bench.cases import PAPER
from bench.formatting import MISSING, format_milliseconds, format_table
from bench.implementations import IMPLEMENTATIONS, PCGAN

AXIS_LABELS = {"batch_size": "batch size B", "statistic_count": "statistics S"}


class Results:
    def __init__(self):
        self.timings = defaultdict(dict)  # case → implementation → (seconds, peak bytes)
        self.jobs = {}

    def add_timing(self, case, name, seconds, peak_bytes):
        self.timings[case][name] = seconds, peak_bytes

    def add_job(self, job, result):
        self.jobs[job] = result

    @property
    def names(self):
        return [name for name in IMPLEMENTATIONS if any(name in t for t in self.timings.values())]

    def get_series(self, axis, name):
        """Sizes and times of the cases that differ from the paper's shape in `axis` alone."""
        return sorted(
            (getattr(case, axis), timings[name][0])
            for case, timings in self.timings.items()
            if replace(case, **{axis: getattr(PAPER, axis)}) == PAPER and name in timings
        )

    def format_markdown(self):
        blocks = []
        if self.timings:
            blocks.append("Forward and backward: median ms (increase in peak memory, MB)")
            rows = map(self._format_row, self.timings)
            blocks.append(format_table(["Case", *self.names, "Speedup"], rows))
        for axis, label in AXIS_LABELS.items():
            if len(series := self.get_series(axis, PCGAN)) > 1:
                (small, small_seconds), (large, large_seconds) = series[-2:]
                exponent = math.log(large_seconds / small_seconds) / math.log(large / small)
                blocks.append(f"Scaling exponent in {label}, {small} to {large}: {exponent:.2f}")
        if self.jobs:
            blocks.append(format_table(["Job", "Result"], self.jobs.items()))
        return "\n\n".join(blocks)

    def save_plot(self, path, hardware):
        from matplotlib.figure import Figure

        figure = Figure(figsize=(9, 3.6), layout="constrained")
        panels = figure.subplots(1, 2, sharey=True)
        for panel, (axis, label) in zip(panels, AXIS_LABELS.items(), strict=True):
            for name in self.names:
                series = self.get_series(axis, name)
                sizes, times = [size for size, _ in series], [1e3 * t for _, t in series]
                line_width = 3 if name == PCGAN else 1
                panel.loglog(sizes, times, "o-", label=name.strip("`"), linewidth=line_width)
            panel.set_xlabel(label)
            panel.grid(alpha=0.3)
        figure.axes[0].set_ylabel("forward + backward (ms)")
        figure.legend(*panel.get_legend_handles_labels(), loc="outside right center", frameon=False)
        figure.suptitle(f"Gaussian, KL, G = 501, around B = 256 and S = 101\n{hardware}", size=10)
        figure.savefig(path, dpi=110)

    def _format_row(self, case):
        timings, speedup = self.timings[case], MISSING
        peer_seconds = [seconds for name, (seconds, _) in timings.items() if name != PCGAN]
        if peer_seconds and PCGAN in timings:
            speedup = f"{min(peer_seconds) / timings[PCGAN][0]:.1f}×"
        cells = [_format_cell(*timings[n]) if n in timings else MISSING for n in self.names]
        return [str(case), *cells, speedup]


def _format_cell(seconds, peak_bytes):
    memory = "" if peak_bytes is None else f" ({peak_bytes / 1e6:.0f})"
    return format_milliseconds(seconds) + memory
