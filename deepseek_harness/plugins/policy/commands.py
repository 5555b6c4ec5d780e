"""What a command amounts to: the programs behind its wrappers, and the rights it plainly needs."""

import glob
import os
import re
import shlex
from collections.abc import Iterator, Sequence

from ...core.permissions import GIT, NETWORK, Rights
from .shell import Part, Unparsable, Word, split

_WRAPPERS = frozenset(
    (
        "builtin busybox command doas env exec flock ionice nice nohup setsid stdbuf sudo "
        "time timeout watch xargs"
    ).split()
)
_SHELLS = frozenset(("ash bash dash ksh sh zsh").split())
_GIT_WRITES = frozenset(
    (
        "add am checkout cherry-pick commit merge mv rebase reset restore revert rm stash switch"
    ).split()
)
_GIT_TRANSFERS = frozenset(("fetch", "pull", "push"))


def invocations(parts: Sequence[Part], depth: int = 0) -> Iterator[list[Word]]:
    """Every list of words that may be run, programs by their bare name. Raises Unparsable."""
    for words, _ in parts:
        yield from _runs(words, depth) if words else ()


def _runs(words: list[Word], depth: int) -> Iterator[list[Word]]:
    if depth > 20:
        raise Unparsable("it is nested too deeply")
    name, rest = os.path.basename(words[0].text), words[1:]
    yield [Word(name, words[0].dynamic), *rest]
    if (script := _script(name, rest)) is not None:
        yield from invocations(split(script, depth + 1), depth + 1)
    for start in _wrapped(name, rest):
        yield from _runs(rest[start:], depth + 4)


def _wrapped(program: str, arguments: list[Word]) -> list[int]:
    """Where, among its arguments, the command that this program runs may begin."""
    texts = [word.text for word in arguments]
    if program == "find":
        return [
            n
            for n in range(1, len(texts))
            if texts[n - 1] in ("-exec", "-execdir", "-ok", "-okdir")
        ]
    if program not in _WRAPPERS or (program == "command" and texts[:1] in (["-v"], ["-V"])):
        return []
    starts: list[int] = []
    operands = 2 if program in ("flock", "timeout") else 1
    for place, text in enumerate(texts):
        if text.startswith("-") or "=" in text:
            continue
        after_option = place > 0 and texts[place - 1].startswith("-")  # so maybe its value
        operands -= not after_option
        starts += [place] * (not arguments[place].dynamic or not operands)
        if not operands:
            break
    return starts


def _script(program: str, arguments: list[Word]) -> str | None:
    """The shell code that these arguments hand to the program."""
    if program in ("eval", "trap"):
        code = arguments if program == "eval" else arguments[:1]
    elif program in _SHELLS:
        operands = [word for word in arguments if not word.text.startswith("-")]
        if operands and not any(re.fullmatch(r"-\w*c\w*", word.text) for word in arguments):
            return None  # a script in a file, which is a program like any other
        if [word.text for word in arguments] in (["--version"], ["--help"]):
            return None
        if not operands:
            raise Unparsable("a shell reads its commands from its input")
        code = operands
    else:
        return None
    if any(word.dynamic for word in code):
        raise Unparsable("it runs code that is put together as it goes")
    return (" " if program == "eval" else "\n").join(word.text for word in code)


def plain_needs(parts: Sequence[Part]) -> Rights:
    """Rights without which the command is sure to fail. Asking first saves the model a step."""
    needs: set[str] = set()
    for words, _ in parts:
        program, action, then = [*(word.text for word in words), "", "", ""][:3]
        if program in ("cd", "pushd"):
            break  # from here on it may be another repository
        if program == "git" and action in _GIT_TRANSFERS:
            needs |= {GIT, NETWORK}
        elif program == "git" and action in _GIT_WRITES:
            needs |= set() if action == "stash" and then in ("list", "show") else {GIT}
    return frozenset(needs)


def suggested_pattern(part: Part) -> str | None:
    """For an "always" rule: any arguments to a git subcommand, and otherwise these very words."""
    texts = [word.text for word in part.words]
    if part.decorated:
        return None
    if texts[0] == "git" and texts[1:] and texts[1] in _GIT_WRITES | _GIT_TRANSFERS:
        return f"git {texts[1]} *"
    if any(word.dynamic or not word.text.isprintable() for word in part.words):
        return None
    return " ".join(shlex.quote(glob.escape(text)) for text in texts)
