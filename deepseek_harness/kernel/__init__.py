"""Plugins, services, effects, events and scopes. The kernel knows nothing about agents."""

from .context import Context
from .effects import Effect, describe, log, report, resolve
from .keys import Emit, Next, Parallel, Serial, Service, Waterfall
from .lifecycle import CLOSING, Kernel, Mount, Plugin, State
from .registry import Entry, KernelError, Registry

__all__ = [
    "CLOSING",
    "Context",
    "Effect",
    "Emit",
    "Entry",
    "Kernel",
    "KernelError",
    "Mount",
    "Next",
    "Parallel",
    "Plugin",
    "Registry",
    "Serial",
    "Service",
    "State",
    "Waterfall",
    "describe",
    "log",
    "report",
    "resolve",
]
