"""A variational autoencoder of the waves, with and without the loss on its samples' spectra.

python examples/vae.py [STEPS]
"""

import sys

import torch
from torch import nn

import pcgan
from pcgan.data import waves
from pcgan.evaluation import metrics
from pcgan.features import PrincipalAxes

LATENT_SIZE, BATCH_SIZE = 4, 256


def make_mlp(input_size, output_size):
    return nn.Sequential(
        nn.Linear(input_size, 128),
        nn.SiLU(),
        nn.Linear(128, 128),
        nn.SiLU(),
        nn.Linear(128, output_size),
    )


def train_decoder(real, steps, match=None):
    torch.manual_seed(0)
    encoder, decoder = (
        make_mlp(real.shape[1], 2 * LATENT_SIZE),
        make_mlp(LATENT_SIZE, real.shape[1]),
    )
    optimizer = torch.optim.Adam([*encoder.parameters(), *decoder.parameters()], 3e-3)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, steps)
    for _ in range(steps):
        batch = real[torch.randint(len(real), (BATCH_SIZE,))]
        mean, log_std = encoder(batch).chunk(2, 1)
        decoded = decoder(mean + log_std.exp() * torch.randn_like(mean))
        error = (decoded - batch).square().sum(1) / (2 * 0.3**2)
        prior = (mean.square() + (2 * log_std).exp() - 1 - 2 * log_std).sum(1) / 2
        loss = (error + prior).mean()
        if match is not None:  # on new samples, not on reconstructions
            loss = loss + 10 * match(decoder(torch.randn(BATCH_SIZE, LATENT_SIZE)))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
    return decoder


def main(steps=2000):
    real = torch.from_numpy(waves(20_000))
    # Amplitudes do not determine signs and phases; the principal coordinates do.
    fitted = pcgan.StatisticsLoss.fit(real, ["spectrum", "extrema", PrincipalAxes.fit(real)])
    for name, match in ("without", None), ("with", fitted):
        decoder = train_decoder(real, steps, match)
        fake = decoder(torch.randn(10_000, LATENT_SIZE)).detach()
        print(f"{name} the loss: {metrics(real, fake, 'spectrum')}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
