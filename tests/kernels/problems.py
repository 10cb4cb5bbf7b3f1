"""Inputs for the stateless operation."""

import torch

from pcgan_kernels import ScoreConfig, compute_masses, make_grid

BATCHES = {
    "ordinary": lambda z: 1.1 * z + 0.1,
    "collapsed": lambda z: 0.4 + 1e-3 * z,
    "distant": lambda z: z + 6,
}


def problem(config, statistic_count, node_count, group_count=1):
    """A grid and a standard normal target. The widths run from below a node to beyond the grid."""
    centre = torch.linspace(-0.1, 0.1, statistic_count)
    if config.robust:
        width = 1.1 if config.kernel == "gaussian" else 2.6
        grid = make_grid(
            centre=centre,
            scale=2.0,
            stretch=(node_count - 17) / 3.1,
            offset=(node_count - 1) / 2,
            width=width,
            floor=1e-3,
            transport=0.05,
            lookahead=0.5,
        )
    else:
        step = 9 / (node_count - 1)
        widths = torch.tensor([11.3, 0.7, 3.2, 5.9, 47.0, 1.3 * node_count])
        width = widths.repeat(statistic_count)[:statistic_count]
        grid = make_grid(centre=centre - 4.5, scale=step, width=width, floor=1e-9 * step)
    real = torch.randn(60 * group_count, statistic_count, dtype=torch.float64)
    options = {"group": torch.arange(len(real)) % group_count, "group_count": group_count}
    gaussian = ScoreConfig(robust=config.robust)
    mass = compute_masses(real, grid, node_count, gaussian, backend="reference", **options)
    return grid, (group_count * mass[..., :node_count]).contiguous()


def relative_error(actual, expected):
    actual, expected = actual.detach().cpu().double(), expected.detach().cpu().double()
    return ((actual - expected).norm() / expected.norm().clamp_min(1e-300)).item()
