"""Imports each row's plugin, checks its settings, and mounts it."""

import importlib
import os
import sys
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, Self

from ..core.errors import HarnessError
from ..core.home import HOME, SOURCES
from ..core.policy import POLICY
from ..kernel import Context, Kernel, KernelError, Mount, Plugin, State, describe
from ..schema import Fields, SchemaError, shape_of
from .policy import system_policy
from .programs import programs_named
from .rows import Layer, Row, compose


class Runtime:
    """A tree of plugins. Leaving `async with` unloads it all."""

    def __init__(self, home: str, workspace: str) -> None:
        self._workspace = workspace
        self._policy = system_policy()
        self._sources: list[str] = []
        self.kernel = Kernel()
        self.ctx: Context = self.kernel.root
        self.mounts: dict[str, Mount] = {}
        self.ctx.provide(HOME, home)
        self.ctx.provide(POLICY, self._policy)
        self.ctx.provide(SOURCES, self._sources)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.kernel.close()

    async def load(
        self, layers: Sequence[Layer], needed: Callable[[Row], bool] | None = None
    ) -> None:
        """Mount the rows that are not mounted yet, with the policy's own over all.

        Raises ConfigError, naming the row, unless every one becomes active.
        """
        policy = self._policy
        pinned = Layer(
            policy.origin, dict(policy.rows), os.path.dirname(policy.origin), foreign=True
        )
        rows = filter(needed, compose([*layers, pinned]).values())
        wanted = [row for row in rows if not row.disabled and row.id not in self.mounts]
        for row in wanted:
            policy.check_plugin(row.plugin)
        for layer in (each for each in (*layers, pinned) if os.path.isfile(each.origin)):
            paths = {os.path.abspath(layer.origin), *programs_named(layer, self._workspace)}
            self._sources += paths.difference(self._sources)
        plugins = [_import(row) for row in wanted]
        configs = [_configure(row, plugin) for row, plugin in zip(wanted, plugins, strict=True)]
        for row, plugin, config in zip(wanted, plugins, configs, strict=True):
            try:
                self.mounts[row.id] = self.ctx.plugin(plugin, config, name=row.id)
            except KernelError as fault:
                raise row.error(fault) from None
        await self.kernel.settle()
        for row in wanted:
            if error := self.mounts[row.id].error:
                expected = isinstance(error, HarnessError | KernelError)
                raise row.error(error if expected else describe(error)) from error
        if stuck := [row for row in wanted if self.mounts[row.id].state is State.PENDING]:
            waits = (f"[{r.id}] for {self.mounts[r.id].missing[0]}" for r in stuck)
            raise stuck[0].error(
                f"no active plugin provides a service. Waiting: {', '.join(waits)}"
            )


def _import(row: Row) -> Plugin:
    """`builtin.NAME`, a module's name, or the path of a `.py` file; then `:ATTRIBUTE` if needed."""
    place, _, attribute = row.plugin.partition(":")
    try:
        if place.endswith(".py"):
            module = _import_file(place)
        elif place.startswith("builtin."):
            module = importlib.import_module(
                f"..plugins{place.removeprefix('builtin')}", __package__
            )
        else:
            module = importlib.import_module(place)
        plugin: Any = getattr(module, attribute) if attribute else module
    except Exception as error:
        raise row.error(f"cannot load the plugin {row.plugin}: {describe(error)}") from error
    if not callable(getattr(plugin, "apply", None)):
        raise row.error(f"{row.plugin} is not a plugin, as it has no function `apply`")
    return plugin


def _import_file(path: str) -> object:
    name = f"dshpy_plugin_{os.fsencode(path).hex()}"
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = path
    with open(path, "rb") as file:  # never from cached bytecode, which nobody has reviewed
        exec(compile(file.read(), path, "exec"), vars(module))
    return module


def _configure(row: Row, plugin: Plugin) -> object:
    kind = getattr(plugin, "Config", None)
    try:
        return (
            shape_of(kind).check(row.config, "") if kind else Fields({}).check(row.config) or None
        )
    except (SchemaError, TypeError) as fault:
        raise row.error(fault) from None
