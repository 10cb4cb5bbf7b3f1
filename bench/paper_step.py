"""The CPU time of a step of the paper's presets, and what the constraint and the kernels change.

    python -m bench.paper_step [ROUND_COUNT]

A step's time varies by more than the constraint costs. So the cases alternate, and the constraint,
from the samples to their gradient, is also timed alone.
"""

import statistics
import sys
from dataclasses import replace
from functools import partial
from time import process_time
from timeit import timeit

import torch

from pcgan.data import as_dataset, waves
from pcgan.gan.builder import build_trainer
from pcgan.gan.components import UserComponents
from pcgan.gan.presets import PRESETS
from pcgan.gan.settings import RunSettings
from pcgan.stats import StatisticSet
from pcgan.training.loop import Budget
from pcgan.training.split import DataSplit


def prepare_trainer(preset, **changes):
    recipe = replace(PRESETS[preset].recipe, **changes)
    split = DataSplit(as_dataset(waves(10_000)), None, 0, recipe.values_in_memory)
    components = UserComponents(StatisticSet(PRESETS[preset].statistics))
    trainer, _ = build_trainer(
        split, RunSettings({}, {}, components, 0, Budget(1), recipe), "auto", torch.device("cpu")
    )
    trainer.prepare_step(0, 1)
    return trainer


def list_jobs(preset):
    trainers = {"WGAN": prepare_trainer(preset, terms={}), "WGAN + pc": prepare_trainer(preset)}
    if preset == "paper-icecube":
        trainers["WGAN-GP + pc"] = prepare_trainer(preset, gan="wgan-gp")
        for name, gan in (("WGAN + pc", "wgan"), ("WGAN-GP + pc", "wgan-gp")):
            trainer = trainers[f"{name}, torch's layers"] = prepare_trainer(preset, gan=gan)
            for network in (trainer.generator, trainer.critic):
                network.eval()  # for these networks, it only turns the kernels off
    constrained = trainers["WGAN + pc"]
    _, fake = constrained.source.draw_batches(constrained.generator)
    values = fake.values.detach().requires_grad_()

    def run_constraint():
        batch = constrained.source.features.forward(values, None, is_real=False)
        torch.autograd.grad(constrained.terms["statistics"].compute_loss(batch), values)

    jobs = {name: partial(trainer.step, False) for name, trainer in trainers.items()}
    return jobs | {"the constraint alone": run_constraint}


def main(round_count=10):
    print(f"{torch.get_num_threads()} threads; median (minimum to maximum) of {round_count}")
    for preset in PRESETS:
        jobs = list_jobs(preset)
        rounds = [
            [timeit(job, timer=process_time, number=1) for job in jobs.values()]
            for _ in range(round_count + 1)
        ]
        for name, times in zip(jobs, zip(*rounds[1:], strict=True), strict=True):
            median, minimum, maximum = (1e3 * f(times) for f in (statistics.median, min, max))
            print(f"{preset}, {name}: {median:.1f} ms ({minimum:.1f} to {maximum:.1f})")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
