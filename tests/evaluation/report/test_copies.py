import numpy as np
import pytest

from bench.calibration import draw_typed
from pcgan import evaluate
from pcgan.data import as_dataset
from pcgan.evaluation import find_copies
from tests.evaluation.helpers import draw_fields, draw_normal


def test_copies_of_training_samples_are_detected():
    training, fake = draw_fields(600, 2), draw_fields(500, 1)
    assert (
        evaluate(draw_fields(300, 0), 0.3 * fake, training=training).copies.share.grade == "matches"
    )
    fake[:100] = training[:100] + 0.01 * draw_fields(100, 3)
    report = evaluate(draw_fields(300, 0), fake, training=training)
    assert report.copies.share.value == pytest.approx(0.2, abs=0.02)
    assert report.summary().startswith("The generated data copies")


def draw_discrete(count, seed):
    return np.random.default_rng(seed).poisson(3, (count, 8)).astype(float)


def count_copies(training, fake, **options):
    datasets = (as_dataset(training), as_dataset(fake))
    return find_copies(*datasets, np.random.default_rng(0), **options)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_every_generated_row_is_searched(dtype):
    training, fake = draw_normal(300, 4), draw_normal(20_000, 4, seed=1)
    fake[-6:] = training[:6]
    copies = count_copies(training, fake.astype(dtype))
    assert (copies.verbatim_count, copies.checked_count) == (6, 20_000)
    assert copies.share.grade == "differs"


def test_copies_of_discrete_rows_are_told_from_chance():
    training, fake = draw_discrete(4000, 0), draw_discrete(4000, 1)
    honest = count_copies(training, fake)
    assert honest.verbatim_count > 0
    assert honest.share.grade == "matches"
    fake[:80] = training[:80]
    assert count_copies(training, fake).share.grade == "differs"


def test_duplicates_that_both_sets_share_are_no_copies():
    population = np.r_[draw_normal(4000, 4), draw_normal(100, 4)]
    real, fake = np.split(np.random.default_rng(0).permutation(population), 2)
    copies = count_copies(real, fake)
    assert copies.verbatim_count > 30
    assert copies.share.grade == "matches"


def test_held_out_rows_are_the_floor_for_oversampled_training_data():
    training, fake = np.tile(draw_normal(200, 4), (5, 1)), draw_normal(1000, 4, seed=1)
    fake[:20] = training[:20]
    copies = count_copies(training, fake, held_out=as_dataset(draw_normal(1000, 4, seed=2)))
    assert (copies.share.grade, copies.share.floor) == ("differs", 0)


def test_copies_with_text_and_missing_values_are_found():
    real, training, fake = (draw_typed(np.random.default_rng(seed), 400) for seed in range(3))
    fake.iloc[:20] = training.iloc[:20]
    copies = evaluate(real, fake, training=training).copies
    assert (copies.verbatim_count, copies.share.grade) == (20, "differs")


def test_a_search_in_blocks_gives_the_same_result(monkeypatch):
    training, fake = np.tile(draw_normal(1100, 600), (2, 1)), draw_normal(40, 600, seed=1)
    fake[:9] = training[:9] + 0.01
    expected = count_copies(training, fake, reference_rows=np.arange(50))
    monkeypatch.setattr("pcgan.evaluation.scoring.copies._MAX_INDEX_VALUE_COUNT", 1)
    assert count_copies(training, fake, reference_rows=np.arange(50)) == expected
