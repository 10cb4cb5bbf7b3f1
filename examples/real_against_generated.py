"""Plots the README's figure from a run of `python -m pcgan.train`.

python examples/real_against_generated.py RUN IMAGE.png
"""

import sys

import numpy as np
from matplotlib.figure import Figure

import pcgan
from pcgan.data import waves

COLORS = {"real": "0.35", "generated": "C1"}


def main(run_directory, image_path):
    samples = {
        "real": waves(20_000, seed=1),
        "generated": pcgan.load(run_directory).sample(20_000, seed=0),
    }
    figure = Figure(figsize=(10, 2.4), layout="constrained")
    panels = figure.subplots(1, 4)
    for panel, (name, signals) in zip(panels, samples.items(), strict=False):
        panel.plot(signals[:4].T + 2 * np.arange(4), color=COLORS[name], linewidth=1)
        panel.set(title=f"{name} waves", xticks=[], yticks=[])
    for panel, frequency in zip(panels[2:], (2, 8), strict=True):
        real, generated = (np.abs(np.fft.rfft(x)[:, frequency]) for x in samples.values())
        bins = np.linspace(0, np.quantile(real, 0.999), 50)
        panel.hist(real, bins, color="0.8", label="real")
        panel.hist(generated, bins, histtype="step", color=COLORS["generated"], label="generated")
        panel.set(title=f"amplitude of frequency {frequency}", yscale="log")
    panels[-1].legend(frameon=False)
    figure.savefig(image_path, dpi=110)


if __name__ == "__main__":
    main(*sys.argv[1:])
