"""A coding agent and agent runtime in one Python package, with no dependencies."""

# This file imports nothing. Under `python -m` it runs while the user's folder is still on the path.

__version__ = "0.1.0"
