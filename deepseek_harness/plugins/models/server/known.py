"""What is known of a model when its server tells nothing."""

from fnmatch import fnmatchcase
from typing import NamedTuple


class Facts(NamedTuple):
    window: int | None = None
    max_output: int | None = None
    images: bool | None = None
    refuses: bool | None = None
    """Whether a prompt that is too long is refused. If not, it is cut in silence."""

    def over(self, other: "Facts") -> "Facts":
        """These, and the other's where these are unknown."""
        return Facts._make(b if a is None else a for a, b in zip(self, other, strict=True))


_MODELS = {
    "deepseek-flash*": Facts(1_048_576, 393_216, True, True),
    "deepseek-v4*flash*": Facts(1_048_576, 393_216, True, True),
    "deepseek-v4*": Facts(1_048_576, 393_216, False, True),
    "claude-*": Facts(200_000, None, True, True),
}


def known(model: str) -> Facts:
    name = model.rpartition("/")[2].lower()
    return next(
        (facts for pattern, facts in _MODELS.items() if fnmatchcase(name, pattern)), Facts()
    )
