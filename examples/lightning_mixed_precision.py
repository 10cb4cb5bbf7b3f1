"""The loss inside Lightning with bfloat16 mixed precision. Needs `pip install lightning`.

    python examples/lightning_mixed_precision.py [STEPS]

As a child module the loss moves with the model, is saved in its checkpoints, and leaves its
history alone during validation. It computes in float32 whatever the precision around it.
"""

import sys

import lightning
import torch
from torch import nn
from torch.utils.data import DataLoader

import pcgan
from pcgan.data import waves

LATENT, BATCH = 8, 256


class Surrogate(lightning.LightningModule):
    def __init__(self, real):
        super().__init__()
        self.generator = nn.Sequential(
            nn.Linear(LATENT, 128), nn.SiLU(), nn.Linear(128, real.shape[1])
        )
        self.match = pcgan.StatisticsLoss.fit(real, ["spectrum", "extrema"], batch_size=BATCH)

    def training_step(self, noise):
        return self.match(self.generator(noise))

    def validation_step(self, noise):
        self.log("mismatch", self.match(self.generator(noise)))

    def configure_optimizers(self):
        return torch.optim.Adam(self.generator.parameters(), 3e-3)


def main(steps=300):
    lightning.seed_everything(0)
    model = Surrogate(waves(20_000))
    training, validation = (
        DataLoader(torch.randn(batches * BATCH, LATENT), BATCH) for batches in (steps, 4)
    )
    trainer = lightning.Trainer(
        precision="bf16-mixed", max_epochs=1, logger=False, enable_checkpointing=False
    )
    before = trainer.validate(model, validation, verbose=False)[0]["mismatch"]
    trainer.fit(model, training, validation)
    print(f"mismatch: {before:.2f} before, {trainer.callback_metrics['mismatch']:.2f} after")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
