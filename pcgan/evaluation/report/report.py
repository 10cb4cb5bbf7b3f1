"""`Report`: an evaluation with its outputs as text, JSON and HTML."""

import os
from dataclasses import asdict
from pathlib import Path
from typing import Any

from pcgan.data.files import replace_atomically
from pcgan.evaluation.report.results import Distribution, Evaluation, select_notable_support
from pcgan.evaluation.report.summary import format_headline, format_summary, list_findings


class Report(Evaluation):
    """The result of `pcgan.evaluate`. `print` it for the summary, or `save` it as a page."""

    @property
    def frechet(self) -> float:
        return self.results["frechet"].value

    @property
    def f1(self) -> float:
        return self.results["f1"].value

    @property
    def v_c(self) -> float:
        return self.results["v_c"].value

    @property
    def v_f(self) -> float:
        return self.results["v_f"].value

    def summary(self) -> str:
        """Return the verdict and the scores as text for a terminal."""
        return format_summary(self)

    __repr__ = summary

    def to_dict(self) -> dict[str, Any]:
        """Return everything but the figures, ready for `json.dumps`."""
        return {
            **{name: result.value for name, result in self.results.items()},
            "precision": self.precision,
            "recall": self.recall,
            "conventions": "paper" if self.paper else "equations",
            "samples": dict(zip(("real", "generated"), self.sample_counts, strict=True)),
            "verdict": self.verdict,
            "findings": [format_headline(self), *(text for _, text in list_findings(self))],
            "floors": {name: result.floor for name, result in self.results.items()},
            "errors": {name: result.error for name, result in self.results.items()},
            "grades": {name: result.grade for name, result in self.results.items()},
            "statistics": list(map(_serialize_distribution, self.statistics)),
            "unconstrained": list(map(_serialize_distribution, self.unconstrained)),
            "relations": list(map(_serialize_distribution, self.relations)),
            "support": [asdict(result) for result in select_notable_support(self.support)],
            "classifier_features": {item.name: value for item, value in self.classifier_features},
            "left_out": self.left_out,
            "not_compared": self.not_compared,
            "weights": self.weighting and asdict(self.weighting),
            "conditions": [
                {
                    "label": group.label,
                    "samples": {"real": group.real_count, "generated": group.fake_count},
                    "grade": group.grade,
                    "share": asdict(group.fraction),
                    "v_c": group.v_c and asdict(group.v_c),
                }
                for group in self.groups
            ],
            "copies": {
                "share": asdict(self.copies.share),
                "verbatim": self.copies.verbatim_count,
                "checked": self.copies.checked_count,
                "against": self.copies.training_count,
            },
        }

    def to_html(self) -> str:
        """Return one self-contained page without scripts."""
        from pcgan.evaluation.report.page import render_page  # only a page needs matplotlib

        return render_page(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the page atomically."""
        page = self.to_html()
        with replace_atomically(Path(path)) as temporary_path:
            temporary_path.write_text(page, encoding="utf-8", errors="replace")


def _serialize_distribution(item: Distribution) -> dict[str, Any]:
    return {
        "name": item.name,
        "grade": item.grade,
        "distance": asdict(item.distance),
        "w1": item.w1 and asdict(item.w1),
    }
