"""Rows and layers. A row is a TOML table that names a plugin; a later layer replaces it whole."""

import os
import pkgutil
import tomllib
from collections.abc import Iterable
from typing import NamedTuple

from ..core.errors import ConfigError
from ..schema import Json, SchemaError, is_array, is_object, nearest, shape_of
from ..worker.text import Encoding, with_lf

MAX_FILE_BYTES = 4 << 20
_GUARDS = ("deny", "ask", "hide")


class Layer(NamedTuple):
    origin: str
    tables: Json
    folder: str = "."
    """Where a plugin that is named by a relative path lies."""
    foreign: bool = False
    """Someone else wrote it, so its rows add to the user's guards and never drop them."""


class Row(NamedTuple):
    id: str
    plugin: str
    config: Json
    disabled: bool
    origin: str

    def error(self, problem: object) -> ConfigError:
        return ConfigError(
            f"{self.origin}, [{self.id}]: {problem}{'.' * (str(problem)[-1:] not in '.?')}"
        )

    def __repr__(self) -> str:
        return f"<row {self.id} from {self.origin}>"  # the config may hold a key


def bundle(name: str) -> Layer:
    data = pkgutil.get_data(__name__, f"bundles/{name}.toml") or b""
    return Layer(f"the {name} bundle", tomllib.loads(data.decode()))


def patch_file(path: str) -> Layer:
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
        if len(data) > MAX_FILE_BYTES:
            raise ConfigError(f"{path} is larger than {MAX_FILE_BYTES >> 20} MB.")
        form = Encoding(data)
        tables = tomllib.loads(with_lf(data[len(form.mark) :].decode(form.codec)))
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{path}, line {line}: this is not UTF-8. Save it as UTF-8.") from error
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise ConfigError(f"{path} is not valid TOML: {error}.") from error
    return Layer(path, tables, os.path.dirname(os.path.abspath(path)))


def compose(layers: Iterable[Layer]) -> dict[str, Row]:
    rows: dict[str, Row] = {}
    for layer in layers:
        for name, table in layer.tables.items():
            rows[name] = _row(name, table, layer, rows)
    return rows


def plugin_path(plugin: str, layer: Layer) -> str:
    if not plugin.partition(":")[0].endswith(".py"):
        return plugin
    return os.path.abspath(os.path.join(layer.folder, os.path.expanduser(plugin)))


def _row(name: str, table: object, layer: Layer, earlier: dict[str, Row]) -> Row:
    row = Row(name, earlier[name].plugin if name in earlier else "", {}, False, layer.origin)
    if not is_object(table):
        raise row.error(f"a setting must stand under the name of its row, such as [{name}]")
    config = dict(table)
    try:
        plugin: str = shape_of(str).check(config.pop("plugin", row.plugin), "plugin")
        disabled: bool = shape_of(bool).check(config.pop("disabled", False), "disabled")
    except SchemaError as fault:
        raise row.error(fault) from None
    if not plugin:
        raise row.error(f"there is no such row, and it names no plugin. {nearest(name, earlier)}")
    for key, kept in earlier[name].config.items() if layer.foreign and name in earlier else ():
        if (
            (name == "hooks" or key in _GUARDS)
            and is_array(kept)
            and is_array(own := config.get(key, []))
        ):
            config[key] = [*kept, *own]
    return row._replace(plugin=plugin_path(plugin, layer), config=config, disabled=disabled)
