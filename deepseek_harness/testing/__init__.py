"""A scripted model server, and a runtime to test against it. For our tests and plugin authors'."""

from .replies import DONE, HOLD, Reply, call, calls, record, refuse, say
from .runtime import running
from .server import ModelServer, Received

__all__ = [
    "DONE",
    "HOLD",
    "ModelServer",
    "Received",
    "Reply",
    "call",
    "calls",
    "record",
    "refuse",
    "running",
    "say",
]
