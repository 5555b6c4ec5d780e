"""A model's own Markdown, without raw HTML or images, and with no code block left open.

Code is not escaped, so each block is written in a form that is code to any reader of Markdown.
"""

import re
from collections import deque

_MARKER = r"(?:[-+*]|\d{1,9}[.)]) "
_OPENING = re.compile(rf"((?:[ >]|{_MARKER})*)(?:(`{{3,}})([^`]*)|(~{{3,}})(.*))")
_ITEM = re.compile(r"[\s>]*(?:(?:[-+*]|\d+[.)])(?:\s|$)|\[\^)")
_UNSAFE = r"(?P<unsafe>`+|<|!(?=\[))"
_INLINE = re.compile(rf"(?P<kept>\\.|(`++).*?(?<!`)\2(?!`))|{_UNSAFE}")
_NO_CODE = re.compile(rf"(?P<kept>\\.)|{_UNSAFE}")


def prose(text: str) -> str:
    rest, lines, in_list = deque(text.split("\n")), [""], False
    while rest:
        line, apart = rest.popleft(), not lines[-1].strip(" \t")
        in_list = bool(_ITEM.match(line)) or (in_list and not (apart and re.match(r"\S", line)))
        if opening := _OPENING.fullmatch(line.expandtabs(4)):
            # Deep in a list, or behind a marker, a fence could be read as more of a paragraph.
            lines += [""] * (not apart and opening[1] not in "   ")
            lines += _fenced(opening, rest)
        elif apart and not in_list and _is_indented(line):
            lines.append(line)
            while rest and _is_indented(rest[0]):
                lines.append(rest.popleft())
        else:
            lines.append(_inline(line))
    return "\n".join(lines).strip("\n")


def fence_for(text: str, mark: str = "`") -> str:
    """One that nothing in the text can close."""
    return mark * max(3, 1 + max(map(len, re.findall(f"{mark}+", text)), default=0))


def _inline(line: str) -> str:
    # A table's cell or a link's address takes backticks apart, and what they held is then no code.
    unsure = re.search(r"\][(:].*`", line) or any(
        "|" in m[0] for m in _INLINE.finditer(line) if m[2]
    )
    pattern = _NO_CODE if unsure and re.search(r"<[A-Za-z/!?]|!\[", line) else _INLINE
    return pattern.sub(lambda m: m["kept"] or "\\" + "\\".join(m["unsafe"]), line)


def _is_indented(line: str) -> bool:
    return line.startswith(("    ", "\t"))


def _fenced(opening: re.Match[str], rest: deque[str]) -> list[str]:
    """Takes the block's lines from `rest`. None may fall left of the fence, or it would end it."""
    lead, fence = re.sub("> ?", "> ", opening[1]), opening[2] or opening[4]
    margin, quotes = re.sub("[^>]", " ", lead), lead.count(">")
    indent = len(margin.rpartition("> ")[2])
    inside = re.compile(rf"(?: *> ?){{{quotes}}} {{0,{indent}}}(.*)")
    closing = re.compile(rf"[ \t]{{0,3}}{fence}{fence[0]}*\s*")
    code: list[str] = []
    while rest and (line := inside.fullmatch(rest[0])):
        rest.popleft()
        if closing.fullmatch(line[1]):
            break
        code.append(line[1])
    safe, language = fence_for("\n".join(code), fence[0]), opening[3] or opening[5] or ""
    return [lead + safe + language, *(margin + each for each in code), margin + safe]
