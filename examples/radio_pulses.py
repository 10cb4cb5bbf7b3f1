"""Simulates Askaryan radio pulses with NuRadioMC, and trains the paper's IceCube system on them.

They substitute for the paper's IceCube-Gen2 pulses, which are unpublished.

    pip install NuRadioMC==3.1.0 six "numpy<2.4"
    python examples/radio_pulses.py pulses.npy

An existing file is used as it is. So NuRadioMC can have an environment of its own: run this there
with `--steps 0`, and then again where pcgan is installed.
"""

import argparse
import pickle
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

REFRACTIVE_INDEX = 1.78
SIMULATED_LENGTH, PADDED_LENGTH, PULSE_LENGTH = 512, 896, 200  # samples of 0.1 ns


def simulate_pulses(count, offline, seed=0):
    """Hadronic showers of 10¹⁷ to 10¹⁹ eV, seen from 1 km within 5° of the Cherenkov cone."""
    from NuRadioMC.SignalGen.ARZ import ARZ
    from NuRadioReco.utilities import units

    with TemporaryDirectory() as directory:
        library = (
            write_shower_library(Path(ARZ.__file__).parent, directory, units) if offline else None
        )
        model = ARZ.ARZ(seed=seed, arz_version="ARZ2020", library=library)
    rng = np.random.default_rng(seed)
    energies = 10 ** rng.uniform(17, 19, count) * units.eV
    angles = np.arccos(1 / REFRACTIVE_INDEX) + rng.uniform(-5, 5, count) * units.deg
    arguments = SIMULATED_LENGTH, 0.1 * units.ns, "HAD", REFRACTIVE_INDEX, 1 * units.km
    pulses = [
        preprocess_trace(model.get_time_trace(energy, angle, *arguments)[1])  # the θ component
        for energy, angle in zip(energies, angles, strict=True)
    ]
    return np.array(pulses, np.float32)


def preprocess_trace(trace):
    """Holmberg's filter, which cuts the spectrum at its first local minimum; then the middle of
    the trace, divided by its largest absolute value."""
    spectrum = np.fft.rfft(np.pad(trace, (PADDED_LENGTH - len(trace)) // 2))
    slope = np.diff(np.abs(spectrum))
    minima = 1 + np.flatnonzero((slope[:-1] < 0) & (slope[1:] > 0))
    if len(minima):
        spectrum[minima[0] :] = 0
    pulse = np.fft.irfft(spectrum)[(PADDED_LENGTH - PULSE_LENGTH) // 2 :][:PULSE_LENGTH]
    return pulse / np.abs(pulse).max()


def write_shower_library(package, directory, units):
    """A library, in NuRadioMC's format, of the one shower profile that comes with it."""
    (depth, electrons), (_, positrons) = (
        np.loadtxt(package / "shower_library" / f"nue_1EeV_CC_1_s0001.t{table}", usecols=(1, 2)).T
        for table in (1005, 1006)
    )
    depth = (depth - 1000) * units.g / units.cm**2  # the tables start at 1000 g/cm²
    shower = {"depth": depth, "charge_excess": [electrons - positrons]}
    path = Path(directory, "library.pkl")
    path.write_bytes(pickle.dumps({"HAD": {1e18 * units.eV: shower}}))
    return str(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("pulses", type=Path, help="an .npy file, simulated if it does not exist")
    parser.add_argument("--count", type=int, default=20_000, help="how many pulses to simulate")
    parser.add_argument("--steps", type=int, default=2000, help="the paper trains for 100,000")
    parser.add_argument("--out", help="a new directory for the run and its report")
    parser.add_argument(
        "--offline",
        action="store_true",
        help="use a single shower profile, and do not download NuRadioMC's library of them",
    )
    options = parser.parse_args()
    if options.pulses.suffix != ".npy":
        parser.error(f"pulses is {options.pulses}; it must end in .npy")

    if not options.pulses.exists():
        options.pulses.parent.mkdir(parents=True, exist_ok=True)
        np.save(options.pulses, simulate_pulses(options.count, options.offline))
    if options.steps:
        import pcgan

        pulses = np.load(options.pulses)
        model = pcgan.fit(pulses, preset="paper-icecube", steps=options.steps, out=options.out)
        print(model.report.summary())


if __name__ == "__main__":
    main()
