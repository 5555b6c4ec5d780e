"""The `dshpy` command."""
