"""Reads the administrator's policy. Its place is fixed: no flag or variable moves it."""

import os

from ..core.errors import ConfigError
from ..core.policy import Policy
from ..schema import SchemaError, shape_of
from ..wire.urls import split_url
from .rows import patch_file

PATH = "/etc/dshpy/policy.toml"


def system_policy() -> Policy:
    """A policy that cannot be read stops the program, since ignoring it would lift it."""
    try:
        os.lstat(PATH)
    except (FileNotFoundError, NotADirectoryError):
        return Policy()
    except OSError as error:
        raise ConfigError(f"Cannot read {PATH}: {error.strerror}.") from error
    try:
        policy: Policy = shape_of(Policy).check({**patch_file(PATH).tables, "origin": PATH}, "")
    except SchemaError as fault:
        raise ConfigError(f"{PATH}: {fault}") from None
    for endpoint in policy.endpoints or ():
        try:
            split_url(endpoint)
        except ValueError as fault:
            raise ConfigError(f"{PATH}: an endpoint {fault}.") from None
    return policy
