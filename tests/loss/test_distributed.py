"""Two real processes on gloo against one process on the joined batch."""

import pytest
import torch
from torch import distributed, multiprocessing
from torch.nn.parallel import DistributedDataParallel

from pcgan import StatisticsLoss
from tests.kernels.problems import relative_error

SETTINGS = [
    {"backend": "numba"},
    {"backend": "numba", "method": "paper", "bandwidth": 0.3},
    {"backend": "numba", "condition": torch.arange(300) % 3},
    {"backend": "reference"},
]


def run_two_steps(options, rows, wrap):
    torch.manual_seed(0)
    match = StatisticsLoss.fit(torch.randn(300, 4), **options)
    network, noise = torch.nn.Linear(3, 4), torch.randn(2, 64, 3)
    wrapped = wrap(network)
    condition = options["condition"][:64][rows] if "condition" in options else None
    for latent in noise:
        loss = match(wrapped(latent[rows]), condition)
        loss.backward()
    return [loss.detach(), network.weight.grad, network.bias.grad, match.history]


def run_rank(rank, directory):
    distributed.init_process_group("gloo", f"file://{directory}/store", world_size=2, rank=rank)
    rows = slice(0, 23) if rank == 0 else slice(23, 64)
    results = [run_two_steps(options, rows, DistributedDataParallel) for options in SETTINGS]
    torch.save(results, directory / f"{rank}.pt")
    distributed.destroy_process_group()


@pytest.mark.skipif(not distributed.is_available(), reason="needs torch.distributed")
def test_ranks_of_unequal_size_share_the_global_loss(tmp_path):
    expected_results = [
        run_two_steps(options, slice(None), lambda network: network) for options in SETTINGS
    ]
    multiprocessing.spawn(run_rank, (tmp_path,), nprocs=2)
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    for results, expected in zip(first, expected_results, strict=True):
        assert max(map(relative_error, results, expected)) < 1e-5
