"""The code that a user passes to `fit`. It is never saved, so it is passed again to a saved run."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeAlias

from torch import Tensor, nn

from pcgan.constraints.projections import PROJECTIONS, Projection, resolve_projection
from pcgan.constraints.residuals import Residual
from pcgan.errors import InputError
from pcgan.features import PrincipalAxes
from pcgan.stats import BUILT_IN, Statistics, StatisticSet
from pcgan.storage.code_names import USER_PREFIX, get_code_name, is_user_code

UserTerm: TypeAlias = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class UserComponents:
    statistics: StatisticSet
    generator: nn.Module | None = None
    critic: nn.Module | None = None
    project: Projection | None = None
    residual: Residual | None = None
    terms: Mapping[str, UserTerm] = field(default_factory=dict)

    @property
    def has_objective(self) -> bool:
        """Whether adversarial training has more to learn than the data's own columns."""
        return bool(self.list_user_code() or self.project)

    def name_columns(self, columns: Sequence[str] | None) -> Self:
        """These components, with `columns` naming the statistics that are the data's columns."""
        names = self.statistics.column_names or columns
        return replace(self, statistics=StatisticSet(self.statistics, names))

    def get_code_names(self) -> dict[str, Any]:
        """Their entries in `settings.json`."""
        functions = self.statistics.functions
        return {
            "statistics": {name: get_code_name(f, BUILT_IN) for name, f in functions.items()},
            "generator": get_code_name(self.generator),
            "critic": get_code_name(self.critic),
            "project": get_code_name(self.project, PROJECTIONS),
            "residual": get_code_name(self.residual),
        }

    def list_user_code(self) -> list[str]:
        names = [
            f"statistic {name!r}"
            for name, function in self.statistics.functions.items()
            if not _is_built_in(function)
        ]
        names += [f"term {name!r}" for name in self.terms]
        roles = {
            "projection": self.project,
            "residual": self.residual,
            "generator": self.generator,
            "critic": self.critic,
        }
        return names + [
            role for role, code in roles.items() if code is not None and not _is_built_in(code)
        ]

    def restore(self, settings: Mapping[str, Any]) -> Self:
        """These components, checked against a saved run and with its built-in projection."""
        return replace(
            self,
            generator=restore_component(settings, "generator", self.generator),
            critic=restore_component(settings, "critic", self.critic),
            project=restore_component(settings, "project", self.project),
            residual=restore_component(settings, "residual", self.residual),
        )


def restore_component(settings: Mapping[str, Any], name: str, component: Any) -> Any:
    """The argument `name` of a saved run: `component` if it was user code, or else the built-in."""
    saved, actual = settings[name], get_code_name(component, PROJECTIONS)
    option = f"{name}=" if name in ("generator", "critic") else f"{name}= or --{name}"
    if not is_user_code(saved):
        if actual not in (None, saved):
            raise InputError(f"the run's {name} is {saved!r}, not {actual!r}; leave out {option}")
        return resolve_projection(saved)
    if component is None:
        raise InputError(
            f"the run was trained with your own {name} ({saved.removeprefix(USER_PREFIX)!r}), and "
            f"code is never saved; pass it again with {option}"
        )
    return component


def restore_statistics(settings: Mapping[str, Any], statistics: Statistics | None) -> Statistics:
    """The statistics of a saved run: by name if all are built in, or else as passed again."""
    saved: dict[str, str] = settings["statistics"]
    if statistics is None and all(name in BUILT_IN for name in saved.values()):
        return saved
    if statistics is None or list(StatisticSet(statistics).functions) != list(saved):
        raise InputError(
            f"the run matches {', '.join(map(repr, saved))}, and code is never saved; "
            "pass the same again with statistics= or --match"
        )
    return statistics


def list_user_code_options(settings: Mapping[str, Any]) -> list[str]:
    """The command-line options that resuming a run needs again."""
    names = {
        "--match": settings["statistics"].values(),
        "--project": [settings["project"]],
        "--residual": [settings["residual"]],
    }
    return [option for option in names if any(map(is_user_code, names[option]))]


def _is_built_in(code: object) -> bool:
    functions = (*BUILT_IN.values(), *PROJECTIONS.values())
    return type(code) is PrincipalAxes or any(code is function for function in functions)
