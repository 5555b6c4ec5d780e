"""How a path stands in the log, which holds only valid text and may move to another folder."""

import os
import re


def to_log(workspace: str, path: str) -> str:
    """A byte that is not UTF-8 becomes U+0000, which no name can hold, and two hex digits."""
    path = path.removeprefix(os.path.join(workspace, ""))
    return re.sub("[\udc80-\udcff]", lambda found: f"\0{ord(found[0]) - 0xDC00:x}", path)


def from_log(workspace: str, logged: str) -> str:
    path = re.sub("\0([89a-f][0-9a-f])", lambda found: chr(0xDC00 + int(found[1], 16)), logged)
    return os.path.normpath(os.path.join(workspace, path))
