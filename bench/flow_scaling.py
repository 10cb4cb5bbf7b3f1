"""The time and memory of the convolutional flow by the size of a sample, each in its own process.

python -m bench.flow_scaling
"""

import resource
from concurrent.futures import ProcessPoolExecutor
from time import process_time

import numpy as np
import torch

import pcgan
from bench.simulations import simulate_filaments, simulate_pulses

CASES = [(simulate_filaments, 32), (simulate_filaments, 128)]
CASES += [(simulate_pulses, 512), (simulate_pulses, 8192)]
ROW_COUNT, STEP_COUNT, SAMPLED_VALUES = 300, 10, 2**16


def measure_case(simulate, side):
    torch.set_num_threads(1)
    real, times = simulate(ROW_COUNT, side), []

    def record_time(progress):
        times.append(process_time())
        progress.stop = progress.step >= STEP_COUNT

    model = pcgan.fit(real, minutes=3, watch=record_time, report=False, quiet=True)
    batch_size = model.generator.network.flow.select_options(
        model.settings["recipe"]["batch_size"], 0
    ).batch_size
    start = process_time()
    value_count = model.sample(SAMPLED_VALUES // real[0].size).size
    sampling = (process_time() - start) / value_count
    training = np.median(np.diff(times)) / (batch_size * real[0].size)
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    shape = " × ".join(map(str, real.shape[1:]))
    return f"| {shape} | {1e6 * training:.1f} | {1e6 * sampling:.1f} | {gigabytes:.2f} |"


if __name__ == "__main__":
    print("| Sample | Training, µs per value | Sampling, µs per value | Peak GB |")
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as executor:
        print(*executor.map(measure_case, *zip(*CASES, strict=True)), sep="\n")
