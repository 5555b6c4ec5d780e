"""Builds a running tree of plugins from layers of TOML."""

from .layers import standard_layers
from .loader import Runtime
from .rows import Layer, Row, bundle, compose, patch_file
from .trust import WorkspaceSettings

__all__ = [
    "Layer",
    "Row",
    "Runtime",
    "WorkspaceSettings",
    "bundle",
    "compose",
    "patch_file",
    "standard_layers",
]
