"""Compares generated with real samples: `scoring` computes, and `report` grades and renders."""

from pcgan.evaluation.pipeline import compute_classifier_auc, evaluate
from pcgan.evaluation.report.copies import find_copies
from pcgan.evaluation.report.report import Report
from pcgan.evaluation.scoring.features import ICECUBE
from pcgan.evaluation.scoring.scorer import MIN_SAMPLE_COUNT, Scorer, Scores, metrics

__all__ = [
    "ICECUBE",
    "MIN_SAMPLE_COUNT",
    "Report",
    "Scorer",
    "Scores",
    "compute_classifier_auc",
    "evaluate",
    "find_copies",
    "metrics",
]
