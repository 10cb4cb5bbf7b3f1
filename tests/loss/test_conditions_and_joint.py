import copy

import pytest
import torch

from pcgan import InputError, StatisticsLoss
from pcgan.loss.conditions import ConditionGroups
from tests.kernels.problems import relative_error
from tests.loss.helpers import compute_loss_and_gradient

CONDITIONS = {
    "labels": lambda rows: torch.randint(4, (rows,)),
    "continuous": lambda rows: 3 * torch.rand(rows),
    "two columns": lambda rows: torch.stack([3.0 * torch.randint(2, (rows,)), torch.rand(rows)], 1),
}


def draw_conditional(condition):
    return condition.reshape(len(condition), -1).sum(1, keepdim=True) + 0.3 * torch.randn(
        len(condition), 2
    )


def draw_correlated(rows, statistics):
    return 0.9 * torch.randn(rows, 1) + 0.44 * torch.randn(rows, statistics)


@pytest.mark.parametrize("make", CONDITIONS.values(), ids=CONDITIONS)
def test_shuffled_conditions_are_detected(make):
    real_condition, condition = make(20_000), make(256)
    real, batch = draw_conditional(real_condition), draw_conditional(condition)
    match = StatisticsLoss.fit(real, condition=real_condition).eval()
    order = torch.randperm(256)
    assert match(batch[order], condition=condition) > 5 * match(batch, condition=condition)
    pooled = StatisticsLoss.fit(real).eval()
    assert pooled(batch[order]).item() == pytest.approx(pooled(batch).item(), rel=1e-4)


@pytest.mark.parametrize("statistics", [2, 20])
def test_lost_correlation_is_detected(statistics):
    real, batch = draw_correlated(20_000, statistics), draw_correlated(256, statistics)
    shuffled = batch.gather(0, torch.rand(batch.shape).argsort(0))
    match = StatisticsLoss.fit(real, joint=True).eval()
    assert match(shuffled) > 5 * match(batch)
    plain = StatisticsLoss.fit(real).eval()
    assert plain(shuffled).item() == pytest.approx(plain(batch).item(), rel=1e-4)


def test_a_group_is_scored_as_it_would_be_alone(backend, device):
    real = torch.randn(300, 1, device=device)
    labels = torch.arange(600, device=device) // 300
    both = StatisticsLoss.fit(real.repeat(2, 1), condition=labels, backend=backend).eval()
    first, second = real[:10] + 1, real[:30] / 2
    alone = StatisticsLoss.fit(real, backend=backend).eval()
    loss = both(torch.cat([first, second]), condition=labels[290:330])
    assert loss.item() == pytest.approx((alone(first) / 4 + 3 * alone(second) / 4).item(), rel=1e-4)


def test_a_narrow_class_is_resolved_as_well_as_a_wide_one():
    def draw_batch(rows, narrow=0.05, wide=1.0):
        labels = torch.arange(rows) % 2
        return labels + torch.where(labels == 0, narrow, wide) * torch.randn(rows), labels

    real, labels = draw_batch(20_000)
    match = StatisticsLoss.fit(real, condition=labels).eval()
    too_narrow = [match(*draw_batch(4000, narrow=0.025)), match(*draw_batch(4000, wide=0.5))]
    assert too_narrow[0].item() == pytest.approx(too_narrow[1].item(), rel=0.2)


def test_a_rare_class_does_not_destabilise_the_gradient():
    labels = (torch.arange(20_000) < 4).long()
    match = StatisticsLoss.fit(torch.randn(20_000), condition=labels)
    common, rare = [], []
    for step in range(200):
        batch, present = torch.randn(256, requires_grad=True), step % 20 == 19
        match(batch, condition=(torch.arange(256) < present).long()).backward()
        (rare if present else common).append(batch.grad.norm())
    assert max(rare) < 5 * torch.stack(common[20:]).median()


def test_bins_have_equal_counts_and_unbounded_ends():
    values = torch.randn(800).exp()
    groups = ConditionGroups.fit(values, 800, batch_size=256)
    assert groups(values, 800).bincount().tolist() == [100] * 8
    assert groups(torch.tensor([-5.0, 1e9]), 2).tolist() == [0, 7]


def test_invalid_input_raises():
    real, labels = torch.randn(100, 2), torch.arange(100) % 3
    match = StatisticsLoss.fit(real, condition=labels)
    with pytest.raises(InputError, match="fitted with a condition"):
        match(real)
    with pytest.raises(InputError, match="fitted without a condition"):
        StatisticsLoss.fit(real)(real, condition=labels)
    with pytest.raises(InputError, match="class 3 is not in the fitted data"):
        match(real, condition=labels + 1)
    with pytest.raises(InputError, match=r"shape \[5\] for 100 samples"):
        match(real, condition=labels[:5])
    with pytest.raises(InputError, match="row 0 is not finite"):
        StatisticsLoss.fit(real, condition=labels / labels)
    with pytest.raises(InputError, match="100 groups"):
        StatisticsLoss.fit(real, condition=torch.cartesian_prod(*[torch.arange(10)] * 2))


def test_an_unknown_class_gives_nan_where_it_cannot_raise():
    real, labels = torch.randn(100, 2), torch.arange(100) % 3
    match = StatisticsLoss.fit(real, condition=labels, backend="reference").eval()
    compiled = torch.compile(match, backend="eager")
    assert compiled(real, labels).isfinite()
    assert compiled(real, labels + 1).isnan()


def test_categorical_overrides_the_inferred_column_types():
    real, values = torch.randn(100, 2), torch.arange(100) % 4
    assert StatisticsLoss.fit(real, condition=values, categorical=[False]).groups.count == 2
    assert StatisticsLoss.fit(real, condition=values / 2, categorical=[True]).groups.count == 4
    with pytest.raises(InputError, match="categorical has 2 entries"):
        StatisticsLoss.fit(real, condition=values, categorical=[True, True])


@pytest.mark.parametrize(("classes", "groups"), [(1, 16), (5, 15), (20, 40), (40, 40)])
def test_bins_are_divided_among_the_classes(classes, groups):
    condition = torch.stack([torch.arange(4000) % classes, torch.rand(4000)], 1)
    assert ConditionGroups.fit(condition, row_count=4000, batch_size=256).count == groups


def test_projections_and_their_derivatives_follow_the_formula():
    projections = StatisticsLoss.fit(draw_correlated(300, 3), joint=4).measure.projections
    z = torch.randn(5, 3, dtype=torch.float64, requires_grad=True)
    bounded = torch.nn.functional.softsign((z - projections.centre) / projections.scale)
    torch.testing.assert_close(projections(z), torch.cat([z, bounded @ projections.directions], 1))
    assert torch.autograd.gradcheck(projections, z)
    assert torch.autograd.gradgradcheck(projections, z)
    jacobian = torch.autograd.functional.jacobian(projections, z)
    torch.testing.assert_close(torch.func.jacrev(projections)(z), jacobian)


def test_a_conditional_joint_loss_with_a_sentinel_compiles_as_one_graph(backend, device):
    real, labels = torch.randn(300, 2, device=device), torch.arange(300, device=device) % 3
    real[::2, 0] = -999
    match = StatisticsLoss.fit(real, condition=labels, joint=2, backend=backend)
    torch.compiler.reset()
    compiled = torch.compile(copy.deepcopy(match), fullgraph=True, backend="aot_eager")
    results = [
        compute_loss_and_gradient(f, real[:30] + 0.2, labels[:30]) for f in (compiled, match)
    ]
    assert max(map(relative_error, *results)) < 1e-4


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int32, torch.bfloat16])
@pytest.mark.parametrize("shape", [(6,), (6, 1)])
def test_labels_of_any_dtype_and_layout_give_the_same_groups(shape, dtype):
    groups = ConditionGroups.fit([0, 1, 1], 3, batch_size=256)
    labels = torch.tensor([1, 9, 0, 9, 0, 9, 1, 9, 1, 9, 0, 9]).to(dtype)[::2].view(shape)
    assert groups(labels, 6).tolist() == [1, 0, 0, 1, 1, 0]
