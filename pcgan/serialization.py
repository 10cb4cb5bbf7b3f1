"""The names of a module's tensors in a saved run, which do not depend on its attribute names."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

from torch import Tensor, nn

State = Mapping[str, Tensor]


class _StoredName(str):
    pass


def stored_as(name: str) -> Any:
    """Declares the stored name of a `StoredModule`'s buffer, parameter or submodule."""
    return _StoredName(name)


class StoredModule(nn.Module):
    """A module that declares a stored name for each entry of its `state_dict`.

    >>> class Shift(FittedModule):
    ...     offset: Tensor = stored_as("mean")
    >>> list(export_state(Shift(offset=Tensor([1.0]))))
    ['mean']
    """

    stored_names: ClassVar[dict[str, str]] = {}
    attribute_names: ClassVar[dict[str, str]] = {}

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for attribute, name in list(vars(cls).items()):
            if isinstance(name, _StoredName):
                cls.stored_names = cls.stored_names | {attribute: name}
                cls.attribute_names = cls.attribute_names | {name: attribute}
                delattr(cls, attribute)  # it would shadow the instance's tensor


class FittedModule(StoredModule):
    """A module of constant buffers, whose shapes depend on the data that it was fitted to."""

    def __init__(self, **buffers: Tensor) -> None:
        super().__init__()
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer.contiguous())

    @classmethod
    def from_tensors(cls, tensors: State) -> Self:
        return cls(**{cls.attribute_names[name]: tensor for name, tensor in tensors.items()})


def export_state(module: nn.Module, state: State | None = None) -> dict[str, Tensor]:
    """`state`, by default `module.state_dict()`, with stored names as its keys."""
    state = module.state_dict() if state is None else state
    return {_translate_key(module, key, to_stored=True): state[key] for key in state}


def import_state(module: nn.Module, tensors: State) -> dict[str, Tensor]:
    """The inverse of `export_state`: the argument for `module.load_state_dict`."""
    return {_translate_key(module, key, to_stored=False): tensors[key] for key in tensors}


def select_prefix(state: State, prefix: str) -> dict[str, Tensor]:
    """The entries of the submodule `prefix`, without that prefix."""
    start = f"{prefix}."
    return {key.removeprefix(start): state[key] for key in state if key.startswith(start)}


def _translate_key(module: nn.Module | None, key: str, to_stored: bool) -> str:
    """Other modules, such as torch's layers and the losses, keep their `state_dict` keys."""
    name, dot, suffix = key.partition(".")
    translated = name
    if isinstance(module, StoredModule):
        translated = (module.stored_names if to_stored else module.attribute_names)[name]
    child = None if module is None else module._modules.get(name if to_stored else translated)
    return translated + dot + (suffix and _translate_key(child, suffix, to_stored))
