import pytest
import torch
from torch import nn
from torch.nn.functional import conv1d, conv_transpose1d, instance_norm, linear, pad

from pcgan.data import waves
from pcgan.models.catalog import CRITICS, GENERATORS

WEIGHTED = (nn.Linear, nn.Conv1d, nn.ConvTranspose1d)


# The "Output Size" columns of the paper's Tables 9 to 12.
TABLE_9 = [(32, 99)] * 3 + [(64, 48)] * 3 + [(128, 23)] * 3 + [(256, 10)] * 3 + [(1,)]


TABLE_10 = [(256, 25)] * 3 + [(128, 50)] * 3 + [(64, 100)] * 3 + [(32, 200)] * 3 + [(1, 200)]


TABLE_11 = [(32, 49), (32, 47), (32, 44), (32, 42), (1, 182), (92,), (45,), (20,), (1,)]


TABLE_12 = [(24,), *[(48, 24)] * 2, *[(24, 49)] * 2, *[(12, 99)] * 2, (6, 199), (1, 200)]


@pytest.mark.parametrize(
    ("builder", "inputs", "table", "parameters"),
    [
        (CRITICS["paper-waves"], 200, TABLE_9, 872_481),
        (GENERATORS["paper-waves"], 5, TABLE_10, 616_963),
        (CRITICS["paper-icecube"], 200, TABLE_11, None),
        (GENERATORS["paper-icecube"], 5, TABLE_12, None),
    ],
)
def test_layers_have_the_sizes_of_the_tables(builder, inputs, table, parameters):
    network, sizes = builder((200,), 2).eval(), []
    for layer in network.modules():
        if isinstance(layer, WEIGHTED):
            layer.register_forward_hook(lambda _, __, output: sizes.append(output.shape[1:]))
    network(torch.randn(2, inputs))
    assert sizes == table
    assert parameters in (None, sum(parameter.numel() for parameter in network.parameters()))


def list_weights(network):
    return [(m.weight, m.bias) for m in network.modules() if isinstance(m, WEIGHTED)]


def test_the_waves_critic_normalizes_inputs_and_pads_with_zeros():
    critic, x = CRITICS["paper-waves"]((200,), 2).double(), torch.randn(2, 1, 200).double() + 3
    *convolutions, last = list_weights(critic)
    y = x
    for index, weights in enumerate(convolutions):
        y = instance_norm(y) if index in (0, 1, 3, 4) else y
        y = (conv1d(pad(y, (1, 2)), *weights) if index % 3 else conv1d(y, *weights, 2)).relu()
    torch.testing.assert_close(critic(x), linear(y.flatten(1), *last), rtol=1e-9, atol=0)


def test_the_waves_generator_pads_with_zeros():
    layers = GENERATORS["paper-waves"]((200,), 2).modules()
    assert {layer.padding_mode for layer in layers if isinstance(layer, nn.Conv1d)} == {"zeros"}


@pytest.mark.parametrize("training", [True, False])
def test_the_icecube_generator_starts_linear_and_reflects_only_at_the_end(training):
    generator, latent = GENERATORS["paper-icecube"]((200,), 2), torch.randn(3, 5)
    first, *convolutions, last = list_weights(generator)
    y = linear(latent, *first)[:, None]
    for index, weights in enumerate(convolutions):
        is_transposed = index in (2, 4, 6)
        y = (
            conv_transpose1d(y, *weights, 2) if is_transposed else conv1d(y, *weights, 1, 1)
        ).relu()
    expected = conv1d(pad(y, (2, 2), "reflect"), *last).tanh()
    torch.testing.assert_close(generator.train(training)(latent), expected)


@pytest.mark.parametrize(
    ("builder", "inputs", "expected"),
    [
        (CRITICS["paper-waves"], 200, (-0.018035101921537622, 0.0057434225103633035)),
        (GENERATORS["paper-waves"], 5, (32.6289359268335, 2.1442166092284447)),
        (CRITICS["paper-icecube"], 200, (-0.20327844720773658, 0.008607849334946993)),
        (GENERATORS["paper-icecube"], 5, (-59.55825259527457, 0.007786505118466052)),
    ],
)
def test_version_1_gives_the_values_of_commit_f817070(builder, inputs, expected):
    torch.manual_seed(0)
    network = builder((200,), 1).double()
    x = torch.randn(2, inputs, dtype=torch.float64, requires_grad=True)
    total = network(x).sum()
    gradient_norm = torch.autograd.grad(total, x)[0].norm()
    assert (total.item(), gradient_norm.item()) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("batch_size", [1, 19])
@pytest.mark.parametrize(
    ("builder", "inputs"), [(CRITICS["paper-icecube"], 200), (GENERATORS["paper-icecube"], 5)]
)
def test_the_cpu_kernels_agree_with_torch_to_the_second_derivative(builder, inputs, batch_size):
    torch.manual_seed(batch_size)
    network = builder((200,), 2).double()
    x = torch.randn(batch_size, inputs, dtype=torch.float64, requires_grad=True)

    def compute_derivatives(training):
        y, leaves = network.train(training)(x), [x, *network.parameters()]
        first = torch.autograd.grad(y.sin().sum(), leaves, create_graph=True)
        return y, first, torch.autograd.grad(sum(g.square().sum() for g in first), leaves)

    torch.testing.assert_close(
        compute_derivatives(True), compute_derivatives(False), rtol=1e-9, atol=1e-11
    )


def test_data_beyond_the_final_tanh_gives_a_warning(fit):
    with pytest.warns(UserWarning, match="within ±1"):
        fit(3 * waves(60), recipe={"generator": "paper-small", "critic": "paper-small"}, steps=1)
