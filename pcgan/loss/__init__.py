"""Losses that match the distributions of a batch's statistics to the data's."""

from pcgan.loss.balancer import GradientBalancer
from pcgan.loss.covariance import CovarianceLoss
from pcgan.loss.density import kde
from pcgan.loss.mmd import MMDLoss
from pcgan.loss.sliced import SlicedWassersteinLoss
from pcgan.loss.statistics_loss import StatisticsLoss

__all__ = [
    "CovarianceLoss",
    "GradientBalancer",
    "MMDLoss",
    "SlicedWassersteinLoss",
    "StatisticsLoss",
    "kde",
]
