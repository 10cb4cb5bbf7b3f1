"""The error for invalid input, and escaping of users' text for messages."""

from collections.abc import Callable, Collection, Sequence


class InputError(ValueError):
    """Invalid input. The message is one line: the cause, then the remedy."""


def require_choice(option: str, value: object, choices: Collection[str]) -> None:
    if value not in choices:
        raise InputError(f"unknown {option} {value!r}; choose one of {', '.join(choices)}")


def format_names(
    names: Sequence[str], max_count: int = 30, format_name: Callable[[str], str] = repr
) -> str:
    """Users' names on one line, by default quoted so that control characters are escaped.

    >>> format_names(["a", "b", "c"], max_count=2)
    "'a', 'b' and 1 more"
    """
    text = ", ".join(map(format_name, names[:max_count]))
    return text if len(names) <= max_count else f"{text} and {len(names) - max_count} more"


def format_error(error: Exception) -> str:
    """An exception from user code on one line, to quote in an `InputError`."""
    return f"{type(error).__name__}: {' '.join(str(error).split())}"


def escape_control_characters(text: str) -> str:
    r"""Escapes the characters that a terminal would interpret as commands.

    >>> print(escape_control_characters("a\tb"))
    a\tb
    """
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
