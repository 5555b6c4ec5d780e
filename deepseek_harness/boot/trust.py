"""A workspace's own settings do nothing until the user has trusted exactly that content."""

import os
from contextlib import suppress

from ..core.errors import ConfigError
from ..core.home import make_private, workspace_key
from .programs import programs_named
from .rows import Layer, patch_file

MAX_FILES, MAX_BYTES = 1000, 32 << 20


class WorkspaceSettings:
    """`.dshpy/config.toml`, all else in that folder, and the workspace's programs that it names."""

    def __init__(self, home: str, workspace: str) -> None:
        self._workspace = workspace
        self._folder = os.path.join(workspace, ".dshpy")
        self.path = os.path.join(self._folder, "config.toml")
        self._record = os.path.join(home, "trusted", workspace_key(workspace))
        is_home = os.path.realpath(self._folder) == os.path.realpath(home)
        self.exists = os.path.isfile(self.path) and not is_home

    def review(self) -> tuple[Layer, list[str], str]:
        """The layer, the files that trust covers, and their digest. Raises ConfigError."""
        from hashlib import sha256

        layer = patch_file(self.path)
        named = [p for p in programs_named(layer, self._workspace) if p.startswith(self._workspace)]
        files = sorted({*self._files(), *filter(os.path.isfile, named)})
        digest, room = sha256(repr((self._workspace, layer.tables)).encode()), MAX_BYTES
        for path in files:
            try:
                with open(path, "rb") as file:
                    data = file.read(room + 1)
            except OSError as error:
                raise ConfigError(f"Cannot read {path}: {error.strerror}.") from error
            if (room := room - len(data)) < 0:
                raise ConfigError(f"{self._folder} and its programs are over {MAX_BYTES >> 20} MB.")
            digest.update(b"%b\0%d\0%b" % (os.fsencode(path), len(data), data))
        return layer, files, digest.hexdigest()

    def trusted_digest(self) -> str | None:
        with suppress(FileNotFoundError), open(self._record, "rb") as file:
            return file.read().decode(errors="replace").strip()

    def trusted_layer(self) -> Layer | None:
        """Content that was never trusted is not even parsed."""
        if not (self.exists and (trusted := self.trusted_digest())):
            return None
        with suppress(ConfigError):  # then it has changed
            layer, _, digest = self.review()
            return layer if digest == trusted else None

    def trust(self, digest: str) -> None:
        make_private(os.path.dirname(self._record))
        with open(self._record, "w") as file:
            print(digest, file=file)

    def revoke(self) -> None:
        with suppress(FileNotFoundError):
            os.unlink(self._record)

    def _files(self) -> list[str]:
        paths: list[str] = []
        for count, (folder, _, names) in enumerate(os.walk(self._folder, followlinks=True)):
            paths += filter(os.path.isfile, (os.path.join(folder, name) for name in names))
            if count + len(paths) > MAX_FILES:
                raise ConfigError(f"{self._folder} holds more than {MAX_FILES} files.")
        return paths
