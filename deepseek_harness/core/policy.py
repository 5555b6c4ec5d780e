"""The administrator's policy: limits that no setting, flag or answer overrides."""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Any, Literal, NamedTuple

from ..kernel import Service
from ..wire.urls import split_url
from .errors import ConfigError
from .permissions import FULL_ACCESS, GIT, MODES, NETWORK, READ_ONLY, UNCONFINED, Mode, narrowest

Grantable = Literal["git", "network", "path", "unconfined"]


class Policy(NamedTuple):
    origin: str = ""
    endpoints: tuple[str, ...] | None = None
    max_mode: Mode = FULL_ACCESS
    rights: tuple[Grantable, ...] | None = None
    """What an approval may grant."""
    allow_plugins: tuple[str, ...] = ("*",)
    forbid_plugins: tuple[str, ...] = ()
    rows: Mapping[str, Any] = {}

    def check_endpoint(self, url: str) -> None:
        """Every plugin calls this before it contacts anything."""
        if self.endpoints is None:
            return
        origin, target = split_url(url)
        climbs = ".." in target or "%2e" in target.lower()
        for allowed, path in map(split_url, self.endpoints):
            if allowed == origin and f"{target}/".startswith(f"{path.rstrip('/')}/") and not climbs:
                return
        self._refuse(f"{url} is not among the allowed endpoints ({', '.join(self.endpoints)})")

    def check_mode(self, mode: Mode) -> None:
        if narrowest(mode, self.max_mode) != mode:
            self._refuse(f"The mode {mode} is above the limit, {self.max_mode}")

    def check_plugin(self, name: str) -> None:
        allowed = any(fnmatchcase(name, pattern) for pattern in self.allow_plugins)
        module = name.partition(":")[0].removesuffix(".__init__")
        if not allowed or any(fnmatchcase(module, pattern) for pattern in self.forbid_plugins):
            self._refuse(f"The plugin {name} is forbidden")

    def grants(self, right: str) -> bool:
        if right == FULL_ACCESS and self.rights is not None and UNCONFINED not in self.rights:
            return False
        if right in MODES:
            return MODES.index(right) <= MODES.index(self.max_mode)
        kind = right if right in (GIT, NETWORK, UNCONFINED) else "path"
        if self.rights is not None:
            return kind in self.rights
        if self.max_mode == READ_ONLY:
            return kind == NETWORK
        return self.max_mode == FULL_ACCESS or kind != UNCONFINED

    def _refuse(self, problem: str) -> None:
        raise ConfigError(f"{problem}. An administrator set this in {self.origin}.")


POLICY = Service[Policy]("policy")
