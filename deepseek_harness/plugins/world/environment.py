"""The environment that commands get: the user's own, without secrets, and never interactive."""

import functools
import os
import re
from collections.abc import Collection

from ...core.secrets import Secrets
from ...worker.fence import is_outside

_SECRET_NAME = re.compile(
    r"SECRET|PASSW|PASSPHRASE|CREDENTIAL|TOKEN(?!IZ)|COOKIE|WEBHOOK|AUTHORIZATION|CONNECTION_?STR"
    r"|(API|ACCESS|PRIVATE)KEY|(^|_)(KEYS?|PASS|AUTH|PAT|DSN|JWT)(_|$)|_PWD$"
    r"|^GIT_CONFIG_(COUNT|VALUE_|PARAMETERS)",  # git fails on a part of these
    re.IGNORECASE,
)
_SECRET_VALUE = re.compile(r"://[^/\s:@]*:[^/\s@]+@|://[^/\s:@]{20,}@|PRIVATE KEY-----")

_UNATTENDED = {
    "PAGER": "cat",
    "GIT_PAGER": "cat",
    "MANPAGER": "cat",
    "EDITOR": "false",
    "VISUAL": "false",
    "GIT_EDITOR": "true",  # takes git's own message, so that `rebase --continue` works
    "GIT_SEQUENCE_EDITOR": "true",
    "GIT_TERMINAL_PROMPT": "0",
    "DEBIAN_FRONTEND": "noninteractive",
    "TERM": "dumb",
    "NO_COLOR": "1",
}


@functools.lru_cache(1024)
def _names_a_secret(name: str) -> bool:
    return bool(_SECRET_NAME.search(name))


def command_environment(secrets: Secrets, passed: Collection[str]) -> dict[str, str]:
    """The harness's own keys never pass, under any name."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if name in passed or not (_names_a_secret(name) or _SECRET_VALUE.search(value))
        if not secrets.is_key(value)
    }
    return kept | _UNATTENDED


def hook_environment(
    usual: dict[str, str], command: str, workspace: str, confined: bool
) -> dict[str, str]:
    """Outside the sandbox, a hook must not find programs or modules that the model can plant."""
    # Bytecode beside a workspace's hooks would count as a change, and end the trust in them.
    own = {
        "CLAUDE_PROJECT_DIR": workspace,
        "DSHPY_PROJECT_DIR": workspace,
        "PYTHONDONTWRITEBYTECODE": "1",
    }
    if not confined:
        for name in usual.keys() & {"PATH", "PYTHONPATH"}:
            own[name] = ":".join(
                each for each in usual[name].split(":") if is_outside(each, workspace)
            )
        if re.search(r"python[\d.]*( +-\w+)* +(-\w*[cm]|-? *<<|-( |$))", command):
            own["PYTHONSAFEPATH"] = "1"
    return usual | own
