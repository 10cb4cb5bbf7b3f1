"""Fine-tunes a four-step flow-matching sampler of the waves, through all of its steps.

python examples/flow_matching.py [STEPS]
"""

import copy
import sys

import torch
from torch import nn

import pcgan
from pcgan.data import waves
from pcgan.evaluation import metrics
from pcgan.features import PrincipalAxes

AXIS_COUNT, BATCH_SIZE, EULER_STEPS = 36, 256, 4


class Flow(nn.Module):
    """A velocity field on the data's principal coordinates, each scaled to variance 1."""

    def __init__(self, real):
        super().__init__()
        self.basis = PrincipalAxes.fit(real, AXIS_COUNT).float()
        self.scale = self.basis(real).std(0)
        size = len(self.scale)
        self.network = nn.Sequential(
            nn.Linear(size + 1, 128),
            nn.SiLU(),
            nn.Linear(128, 128),
            nn.SiLU(),
            nn.Linear(128, size),
        )

    def forward(self, y, time):
        return self.network(torch.cat([y, time.expand(len(y), 1)], 1))

    def compute_loss(self, batch):
        end = self.basis(batch) / self.scale
        start, time = torch.randn_like(end), torch.rand(len(end), 1)
        return (self(start.lerp(end, time), time) - (end - start)).square().mean()

    def sample(self, count):
        y = torch.randn(count, len(self.scale))
        for time in torch.arange(EULER_STEPS) / EULER_STEPS:
            y = y + self(y, time) / EULER_STEPS
        return (y * self.scale) @ self.basis.axes.T + self.basis.mean


def train_flow(flow, real, steps, match=None):
    optimizer = torch.optim.Adam(flow.parameters(), 6e-3)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, steps)
    for _ in range(steps):
        loss = flow.compute_loss(real[torch.randint(len(real), (BATCH_SIZE,))])
        if match is not None:
            loss = loss + match(flow.sample(BATCH_SIZE))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
    return flow


def main(steps=2500):
    torch.manual_seed(0)
    real = torch.from_numpy(waves(20_000))
    trained = train_flow(Flow(real), real, steps)
    for name, match in ("without", None), ("with", pcgan.StatisticsLoss.fit(real, "spectrum")):
        fake = train_flow(copy.deepcopy(trained), real, steps, match).sample(10_000).detach()
        print(f"{name} the loss: {metrics(real, fake, 'spectrum')}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
