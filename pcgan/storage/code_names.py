"""How a run's settings name networks and functions, whose code is never saved."""

from collections.abc import Mapping

USER_PREFIX = "user:"


def get_code_name(code: object, built_ins: Mapping[str, object] | None = None) -> str | None:
    """The key of `code` in `built_ins`, or else its own name after `USER_PREFIX`.

    >>> get_code_name(abs, {"magnitude": abs}), get_code_name(abs), get_code_name(None)
    ('magnitude', 'user:abs', None)
    """
    if code is None:
        return None
    names = (name for name, built_in in (built_ins or {}).items() if built_in is code)
    return next(names, USER_PREFIX + getattr(code, "__name__", type(code).__name__))


def is_user_code(name: str | None) -> bool:
    return name is not None and name.startswith(USER_PREFIX)
