"""Builds a running tree of plugins from layers of TOML."""

from .loader import Runtime
from .rows import Layer, Row, bundle, compose, patch_file, standard_layers

__all__ = ["Layer", "Row", "Runtime", "bundle", "compose", "patch_file", "standard_layers"]
