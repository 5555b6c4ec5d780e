"""The environment that commands get: the user's own, without secrets, and never interactive."""

import functools
import os
import re
from collections.abc import Collection

from ...core.secrets import Secrets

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
