"""How a failed request is reported."""

from __future__ import annotations

import errno

_CODES = {
    errno.ENOENT: "not_found",
    errno.ENOTDIR: "not_found",
    errno.EACCES: "denied",
    errno.EPERM: "denied",
    errno.EROFS: "denied",
}


class Fault(Exception):
    """A refusal, in words for the model."""

    def __init__(self, message: str, code: str = "failed") -> None:
        super().__init__(message)
        self.code = code


def report(error: Exception) -> dict[str, str]:
    if isinstance(error, Fault):
        return {"code": error.code, "error": str(error)}
    if isinstance(error, OSError) and error.strerror:
        place = f"{str(error.filename)[:1000]}: " if error.filename else ""
        return {"code": _CODES.get(error.errno or 0, "failed"), "error": place + error.strerror}
    return {"code": "failed", "error": f"{type(error).__name__}: {error}"}
