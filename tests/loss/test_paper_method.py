import json
from pathlib import Path

import numpy as np
import pytest
import torch

from pcgan import StatisticsLoss
from pcgan.loss import bandwidth_search
from pcgan.loss.summary import DataSummary
from pcgan_kernels import DIVERGENCES

GOLDEN = json.loads((Path(__file__).parents[1] / "golden" / "paper.json").read_text())["loss"]


def draw_samples(rng, rows, shift):
    e = rng.normal(size=(rows, 3))
    columns = e[:, 0] + shift, np.abs(e[:, 1]) * (1 + shift), 0.3 * e[:, 2] + np.sign(e[:, 0])
    return torch.from_numpy(np.stack(columns, 1))


@pytest.mark.parametrize("divergence", DIVERGENCES)
def test_the_authors_values(divergence, backend, device):
    rng = np.random.default_rng(7)
    real = draw_samples(rng, 2000, 0)
    match = StatisticsLoss.fit(
        real.to(device),
        method="paper",
        divergence=divergence,
        bandwidth=real.std(0) / torch.tensor([4, 6, 8]),
        backend=backend,
    )
    for step in GOLDEN[divergence]:
        fake = draw_samples(rng, 64, 0.3).to(device).requires_grad_()
        loss = match(fake)
        loss.backward()
        assert loss.item() == pytest.approx(step["loss"], rel=1e-6)
        assert match.divergences.tolist() == pytest.approx(step["divergences"], rel=1e-6)
        assert fake.grad.norm().item() == pytest.approx(step["gradient_norm"], rel=1e-6)
        assert fake.grad[0].tolist() == pytest.approx(step["gradient_row_0"], rel=1e-5, abs=1e-12)


@pytest.mark.parametrize("kernel", ["gaussian", "epanechnikov"])
def test_the_search_is_within_one_percent_of_trying_every_bandwidth(kernel):
    real = draw_samples(np.random.default_rng(0), 4000, 0)
    match = StatisticsLoss.fit(real, method="paper", batch_size=64, kernel=kernel)
    generator = torch.Generator().manual_seed(0)
    summary = DataSummary.from_chunks([real], len(real), generator)
    mismatch = bandwidth_search.make_bandwidth_objective(
        summary, match.target, match.config, 64, "auto", generator
    )
    best = torch.stack(
        [mismatch(summary.std / factor) for factor in bandwidth_search.FACTORS]
    ).amin(0)
    assert (
        mismatch(bandwidth_search.find_best_bandwidth(summary.std, mismatch)) <= 1.01 * best
    ).all()


def test_the_search_averages_the_divergence_of_single_batches():
    real = draw_samples(np.random.default_rng(0), 4000, 0)
    found = StatisticsLoss.fit(real, method="paper", batch_size=64).bandwidth

    def compute_mean_divergence(bandwidth):
        match = StatisticsLoss.fit(real, method="paper", bandwidth=bandwidth).eval()
        return torch.stack([(match(batch), match.divergences)[1] for batch in real.split(64)]).mean(
            0
        )

    assert (compute_mean_divergence(found) < compute_mean_divergence(found * 2)).all()
    assert (compute_mean_divergence(found) < compute_mean_divergence(found / 2)).all()
