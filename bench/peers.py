"""The loss as a user would write it without pcgan: the dense formula, in four frameworks.

Each peer takes its grids and targets from a problem's fitted loss, and keeps its own history.
"""

import math
from functools import partial

import torch
from torch.utils.checkpoint import checkpoint

from bench.cases import Step
from pcgan_kernels.layout import MARGIN, SOFT_GAP, WEIGHT_FLOOR, WEIGHT_SPREAD

_EXP2_SCALE = math.sqrt(0.5 / math.log(2))  # exp(−t²/2) = exp2(−(_EXP2_SCALE t)²)
_NORMALISATION = {
    "gaussian": 1 / math.sqrt(2 * math.pi),
    "uniform": 1 / 2,
    "epanechnikov": 3 / 4,
    "triweight": 35 / 32,
    "cosine": math.pi / 4,
}


def evaluate_kernel(nodes, samples, width, kernel):
    """The unnormalised kernel values, `[B, S, G]`. `nodes` and `samples` are in bandwidths."""
    if kernel == "gaussian":
        # exp2 compiled to the fastest of the forms tried. Only a CPU is slow on underflow.
        exponent = -((_EXP2_SCALE * nodes - _EXP2_SCALE * samples) ** 2)
        return torch.exp2(exponent.clamp_min(-80) if nodes.is_cpu else exponent)
    t = nodes - samples
    if kernel == "uniform":
        return ((t + 0.5 / width).clamp(-1, 1) - (t - 0.5 / width).clamp(-1, 1)) * width
    if kernel == "cosine":
        return torch.where(t.abs() < 1, torch.cos(math.pi / 2 * t), 0)
    parabola = (1 - t * t).clamp_min(0)
    return parabola if kernel == "epanechnikov" else parabola**3


def sum_dense(nodes, samples, width, kernel, membership):
    values = evaluate_kernel(nodes, samples[..., None], width, kernel)
    if membership is None:
        return values.sum(0, keepdim=True)
    return torch.tensordot(membership, values, 1)


def sum_with_keops(nodes, samples, width, kernel, membership):
    from pykeops.torch import LazyTensor

    lazy_samples = LazyTensor(samples.T.contiguous()[:, None, :, None])
    values = (-0.5 * (LazyTensor(nodes[:, :, None, None]) - lazy_samples) ** 2).exp()
    return values.sum(2)[None, ..., 0]


def compute_soft_wasserstein(p, q):
    return (((q - p).cumsum(-1) ** 2 + SOFT_GAP**2).sqrt() - SOFT_GAP).sum(-1)


def compute_weights(divergences):
    minimum, maximum = divergences.min(), divergences.max()
    return divergences - minimum + WEIGHT_SPREAD * (maximum - minimum) + WEIGHT_FLOOR


def make_eager_step(problem, sum_kernels=sum_dense, transform=lambda function: function):
    match, device = problem.match, problem.z.device
    config, p = match.config, match.target.float()
    centre, scale, stretch, offset, width, floor, transport, lookahead = (
        match.grid.float().T.contiguous()
    )
    group_count, _, node_count = p.shape
    nodes = torch.arange(node_count, device=device) / width[:, None]
    normalisation = _NORMALISATION[config.kernel] / (len(problem.z) * width[:, None])
    floor = floor[:, None]
    history = [torch.zeros_like(p), p.new_zeros(group_count, 1, 1)]

    @transform
    def compute_loss(z, history_mass, history_fraction):
        values, group = match.compute_values(z, problem.condition)
        position = (values - centre) / scale
        membership, batch_fraction = None, 1.0
        if group is not None:
            membership = (group == torch.arange(group_count, device=device)[:, None]).float()
            batch_fraction = membership.mean(1)[:, None, None]
        if config.robust:
            unclamped = offset + stretch * position.asinh()
            position = unclamped.clamp(MARGIN, node_count - 1 - MARGIN)
        sums = sum_kernels(nodes, position / width, width[:, None], config.kernel, membership)
        mass = normalisation * sums
        q = mixed = (1 - config.decay) * mass + config.decay * history_mass
        fraction = (1 - config.decay) * batch_fraction + config.decay * history_fraction
        if config.robust:
            q = (mixed.detach() + fraction.sum() * (mass - mass.detach())) / fraction

        log_ratio = torch.log((p + floor) / (q + floor))
        if config.divergence == "kl":
            cells = (p + floor) * log_ratio + q - p if config.robust else p * log_ratio
        else:
            cells = (p - q) * log_ratio / 2 if config.divergence == "jd" else (p - q).abs()
        rows = torch.trapezoid(cells)
        if config.robust:
            shift = (lookahead[:, None] * (mass - batch_fraction * q)).detach()
            shifted = compute_soft_wasserstein(p, q + shift)
            distance = compute_soft_wasserstein(p, q).detach() + (shifted - shifted.detach())
            rows = rows + transport * (distance + (unclamped - position).abs().mean(0))
        divergences = (rows * fraction[..., 0]).sum(0) / fraction.sum()
        weights = compute_weights(divergences.detach() if config.robust else divergences)
        return (weights * divergences).sum() / weights.sum(), mixed.detach(), fraction

    def run_step(z):
        loss, *new_history = compute_loss(z, *history)
        (gradient,) = torch.autograd.grad(loss, z)
        torch._foreach_copy_(history, new_history)
        return loss.detach(), gradient

    return Step(run_step, lambda: torch._foreach_zero_(history))


def make_compiled_step(problem, backend="inductor"):
    torch.compiler.reset()
    # By default the compiler often stores the B × S × G values, which is three times slower.
    sum_recomputed = partial(checkpoint, sum_dense, use_reentrant=False)
    options = {"realize_opcount_threshold": 1000, "realize_acc_reads_threshold": 1000}
    # Tile sizes that were timed while other processes shared the GPU must not be reused.
    options["autotune_local_cache"] = False
    compiler = partial(
        torch.compile,
        fullgraph=True,
        dynamic=False,
        backend=backend,
        options=options if backend == "inductor" else None,
    )
    return make_eager_step(problem, sum_recomputed, compiler)


def make_keops_step(problem):
    return make_eager_step(problem, sum_with_keops)


def make_jax_step(problem):
    import jax
    import jax.numpy as jnp

    def copy_to_jax(tensor):
        return jax.device_put(tensor.detach().float().numpy(), jax.devices("cpu")[0])

    match = problem.match
    p, values, decay = copy_to_jax(match.target[0]), copy_to_jax(problem.z), match.config.decay
    centre, scale, _, _, width, floor, *_ = copy_to_jax(match.grid.T)[..., None]
    history = [jnp.zeros_like(p)]

    def compute_loss(z, history_mass):
        t = (jnp.arange(p.shape[1]) - (z[..., None] - centre) / scale) / width
        mass = jnp.exp(-(t**2) / 2).mean(0) / (math.sqrt(2 * math.pi) * width)
        q = (1 - decay) * mass + decay * history_mass
        divergences = jnp.trapezoid(p * jnp.log((p + floor) / (q + floor)))
        weights = compute_weights(divergences)
        return (weights * divergences).sum() / weights.sum(), q

    compiled = jax.jit(jax.value_and_grad(compute_loss, has_aux=True))

    def run_step(_):  # uses `values`, so that the conversion of the batch is not timed
        (loss, history[0]), gradient = jax.block_until_ready(compiled(values, history[0]))
        return loss, gradient

    def reset_history():
        history[0] = jnp.zeros_like(p)

    return Step(run_step, reset_history)
