"""Checks of arguments that a type hint cannot express."""

from ...core.errors import ToolError


def at_least(least: int, **values: int) -> None:
    for name, value in values.items():
        if value < least:
            raise ToolError(f"{name} must be at least {least}.")
