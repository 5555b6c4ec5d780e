"""On macOS the worker cannot confine itself, so it is started under `sandbox-exec`."""

import json
import re

from ...schema import Json
from ...worker.fence import GUARD, HIDE, WRITE, Fence, ancestors
from ...worker.output import Scratch

PROGRAM = "/usr/bin/sandbox-exec"

_BASE = """\
(version 1)
(deny default)
(allow process-exec process-fork sysctl-read file-read* pseudo-tty ipc-posix-sem ipc-posix-shm)
(allow signal process-info* (target same-sandbox))
(deny sysctl-read (sysctl-name-prefix "kern.procargs"))
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo"))
(allow file-write-data file-ioctl (regex #"^/dev/(null|zero|ptmx|fd/[0-9]+)$"))"""
_NETWORK = """\
(allow network-outbound (remote ip) (literal "/private/var/run/mDNSResponder"))
(allow network-bind network-inbound (local ip))
(allow system-socket)
(allow mach-lookup (global-name "com.apple.trustd.agent"))
(allow mach-lookup (global-name "com.apple.SystemConfiguration.configd"))"""


def wrapper(plan: Json, workspace: str) -> tuple[str, ...]:
    return PROGRAM, "-p", profile(plan, workspace)


def profile(plan: Json, workspace: str) -> str:
    """The last rule that matches wins, so deeper paths come later, as the fence has it."""
    fence = Fence(plan, workspace, Scratch(workspace).path)
    lines = [_BASE, *[_NETWORK] * plan["network"]]
    for path in sorted(fence.rules, key=len):
        rule, below = fence.rules[path], f"(subpath {_quoted(path)})"
        lines.append(f"({'deny' if rule == HIDE else 'allow'} file-read-data {below})")
        lines.append(f"({'allow' if rule == WRITE else 'deny'} file-write* {below})")
        if rule == WRITE and path != fence.scratch:
            names = [r"\.dshpy", rf"{plan['package']}(\.[^/]*)?", *[r"\.git"] * (not plan["git"])]
            pattern = f"^{re.escape(path)}/(.*/)?({'|'.join(names)})(/|$)"
            lines.append(f"(deny file-write* (regex {_quoted(pattern)}))")
    lines.append(f"(allow network-bind network-outbound (subpath {_quoted(fence.scratch)}))")
    pinned = {p for path in fence.exposed(GUARD) + fence.exposed(HIDE) for p in ancestors(path)}
    lines += (f"(deny file-write-unlink (literal {_quoted(path)}))" for path in sorted(pinned))
    return "\n".join(lines)


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
