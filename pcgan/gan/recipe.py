"""Every setting of training, in one place."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from numbers import Integral, Real
from typing import Any, Literal, Self, TypeAlias, get_args

from pcgan.errors import InputError, require_choice
from pcgan.models.paper import NETWORK_VERSION

Gan: TypeAlias = Literal["r3gan", "standard", "wgan", "wgan-gp", "sngan"]


class _DefaultInt(int):
    """A default that can be told from the same number given explicitly."""


_DEFAULT_BATCH_SIZE = _DefaultInt(256)
_DEFAULT_LOSS = {"divergence": "jd"}
_MAX_BATCH_VALUES = 2**18

_INTEGER_MINIMA = {
    **dict.fromkeys(("width", "depth", "batch_size", "validate_every", "values_in_memory"), 1),
    "network_version": 1,
    **dict.fromkeys(("warm_up", "halve_after"), 0),
}
_NON_NEGATIVE_FIELDS = (
    *("generator_rate", "critic_rate", "decay", "average", "residual_noise"),
    *("smoothing", "gradient_penalty", "clip", "tie", "eps"),
)
_OPTIONAL_FIELDS = ("halve_after", "residual_noise", "eps")


@dataclass(frozen=True)
class Recipe:
    """How to train. The defaults suit any data. The field names are stored in a run's settings.

    >>> Recipe(gan="wgan-gp", terms={}).batch_size
    256
    """

    # The objective and the networks
    gan: Gan = "r3gan"
    generator: str | None = None  # a name in `models.catalog`; None or "auto" chooses one
    critic: str | None = None  # likewise; by default an MLP on coordinates and statistics
    width: int = 64
    depth: int = 3
    batch_size: int = _DEFAULT_BATCH_SIZE  # per process; the default is lower for large samples

    # The matching terms
    terms: dict[str, float] = field(default_factory=lambda: {"statistics": 2.0})  # weight by name
    balance: bool = True  # whether a weight is relative to the adversarial gradient, or a factor
    loss: dict[str, Any] = field(default_factory=_DEFAULT_LOSS.copy)  # for StatisticsLoss.fit
    term_options: dict[str, dict[str, Any]] = field(default_factory=dict)  # for "mmd" and "sliced"

    # The condition and the residual
    continuous: bool = False  # whether a condition's integers are measurements, not classes
    residual_noise: float | None = None  # on real residuals; by default 1/√N of their scale

    # The optimiser and its schedule
    optimizer: Literal["soap", "adam"] = "soap"
    generator_rate: float = 4e-3
    critic_rate: float = 4e-3
    betas: tuple[float, float] = (0.0, 0.99)
    warm_up: int = 50  # the steps over which the learning rates rise from 0
    decay: float = 0.5  # the last fraction of the budget, over which they fall to 0
    halve_after: int | None = None  # the step from which they are halved
    average: float = 0.05  # the fraction of the steps so far that the generator's EMA spans

    # The critic's regularisation
    smoothing: float = 0.03  # R3GAN's minimum γ
    gradient_penalty: float = 10.0  # WGAN-GP's weight
    clip: float = 0.1  # WGAN's bound on the critic's parameters

    # Validation
    validate_every: int = 1000
    tie: float = 0.15  # a later generator is kept if it scores within this fraction of the best
    restart_when_flat: bool = False  # whether to restart if all generated signals are constant

    # Execution
    cuda_graph: bool | Literal["always"] = True  # True: only for steps without user code
    values_in_memory: int = 2**25  # larger training data stays on disk

    # What the paper's systems need
    eps: float | None = None  # as in `torch.optim.Adam`; None only prevents a division by zero
    repeat_halving: bool = False  # whether the rates are halved at every multiple of `halve_after`
    network_version: int = NETWORK_VERSION  # of the paper's networks; 1 in runs of release 0.1.0

    def __post_init__(self) -> None:
        require_choice("gan", self.gan, get_args(Gan))
        require_choice("optimizer", self.optimizer, ("soap", "adam"))
        if self.cuda_graph not in (True, False, "always"):
            raise InputError(
                f"cuda_graph is {self.cuda_graph!r}; it must be True, False or 'always'"
            )
        for name in ("terms", "loss", "term_options"):
            if not isinstance(value := getattr(self, name), Mapping):
                raise InputError(f"{name} is {value!r}; it must be a dict")
        for name in (*_INTEGER_MINIMA, *_NON_NEGATIVE_FIELDS):
            if (value := getattr(self, name)) is None and name in _OPTIONAL_FIELDS:
                continue
            if name in _NON_NEGATIVE_FIELDS:
                _require_non_negative(name, value)
            elif not isinstance(value, Integral) or int(value) < _INTEGER_MINIMA[name]:
                raise InputError(
                    f"{name} is {value!r}; it must be an integer, at least {_INTEGER_MINIMA[name]}"
                )
            if hasattr(value, "item"):  # a NumPy scalar, which JSON cannot hold
                object.__setattr__(self, name, value.item())
        for name, weight in self.terms.items():
            _require_non_negative(f"terms[{name!r}]", weight)
        if self.repeat_halving and self.halve_after == 0:
            raise InputError("halve_after is 0; with repeat_halving it must be at least 1")
        if self.network_version > NETWORK_VERSION:
            raise InputError(
                f"network_version is {self.network_version}; it must be at most {NETWORK_VERSION}"
            )
        if self.decay > 1:
            raise InputError(f"decay is {self.decay}; it must be a fraction from 0 to 1")
        betas = tuple(self.betas) if isinstance(self.betas, list | tuple) else ()  # JSON: a list
        if len(betas) != 2 or not all(isinstance(b, Real) and 0 <= float(b) < 1 for b in betas):
            raise InputError(f"betas is {self.betas!r}; give two numbers, at least 0 and below 1")
        object.__setattr__(self, "betas", betas)

    def resolve_defaults(self, sample_size: int) -> Self:
        """The recipe of a new run on samples of `sample_size` values.

        Large samples come in smaller batches by default, so that there is time for enough steps.

        >>> recipe = Recipe(loss={"kernel": "cosine"}).resolve_defaults(4096)
        >>> recipe.batch_size, recipe.loss
        (64, {'divergence': 'jd', 'kernel': 'cosine'})
        """
        batch_size = int(self.batch_size)
        if isinstance(self.batch_size, _DefaultInt):
            batch_size = min(batch_size, max(32, _MAX_BATCH_VALUES // sample_size))
        return replace(self, batch_size=batch_size, loss=_DEFAULT_LOSS | self.loss)


def _require_non_negative(name: str, value: object) -> None:
    if not (isinstance(value, Real) and 0 <= float(value) < math.inf):
        raise InputError(f"{name} is {value!r}; it must be a finite number, at least 0")
