"""Plots real and generated fields side by side, one row for each pair of a file and its run.

python examples/field_gallery.py IMAGE.png FIELDS.npy RUN [FIELDS.npy RUN ...]
"""

import sys

import numpy as np
from matplotlib.colors import AsinhNorm
from matplotlib.figure import Figure

import pcgan

FIELD_COUNT = 5


def main(image_path, *paths):
    pairs = list(zip(paths[::2], paths[1::2], strict=True))
    figure = Figure(figsize=(10, 0.3 + len(pairs)), layout="constrained")
    halves = [
        half.subplots(len(pairs), FIELD_COUNT, squeeze=False)
        for half in figure.subfigures(1, 2, wspace=0.04)
    ]
    for row, (data_path, run_directory) in enumerate(pairs):
        real = np.load(data_path)
        fake = pcgan.load(run_directory).sample(FIELD_COUNT, seed=0)
        norm = AsinhNorm(real.std() / 4, *np.quantile(real, [0.001, 0.998]))
        for panels, fields, title in zip(halves, (real, fake), ("real", "generated"), strict=True):
            panels[0, 0].figure.suptitle(title)
            for panel, field in zip(panels[row], fields, strict=False):
                panel.imshow(field, norm=norm, cmap="magma")
                panel.set_axis_off()
    figure.savefig(image_path, dpi=100)


if __name__ == "__main__":
    main(*sys.argv[1:])
