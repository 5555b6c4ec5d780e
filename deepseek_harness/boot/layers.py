"""The layers that make up a user's configuration, in their order."""

import os
from collections.abc import Iterable

from ..kernel import log
from .rows import Layer, bundle, patch_file
from .trust import WorkspaceSettings


def standard_layers(home: str, workspace: str, patches: Iterable[str] = ()) -> list[Layer]:
    own = (
        os.path.join(home, name) for name in ("model.toml", "config.toml")
    )  # set-up writes the first
    layers = [bundle("base"), *map(patch_file, filter(os.path.lexists, own))]
    settings = WorkspaceSettings(home, workspace)
    if trusted := settings.trusted_layer():
        layers.append(trusted._replace(foreign=True))
    elif settings.exists:
        state = (
            "has changed since you trusted it" if settings.trusted_digest() else "is not trusted"
        )
        log.warning("Ignoring .dshpy here, which %s. Review it with: dshpy trust", state)
    return [*layers, *map(patch_file, patches)]
