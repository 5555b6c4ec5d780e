"""Earlier contents of a workspace's files, by id, in the home, where commands cannot go."""

import os
from contextlib import suppress

from ...core.home import for_owner, make_private


def id_in(state: str) -> str:
    return state.partition(" ")[2]


class Vault:
    def __init__(self, folder: str) -> None:
        self._folder = folder

    def has(self, state: str) -> bool:
        return id_in(state).isalnum() and os.path.exists(self._path(id_in(state)))

    def keep(self, state: str, data: bytes) -> None:
        """Content that does not fit its id is dropped: the worker's word is not enough."""
        from ...worker.snapshot import content_id

        if not self.has(state) and content_id(data) == id_in(state):
            self.put(id_in(state), data)

    def content(self, state: str) -> bytes | None:
        from ...worker.snapshot import content_id

        data = self.get(id_in(state)) if self.has(state) else None
        return data if data is not None and content_id(data) == id_in(state) else None

    def put(self, name: str, data: bytes) -> None:
        make_private(self._folder)
        draft = self._path(f"{os.urandom(6).hex()}~")
        with open(draft, "xb", opener=for_owner) as file:
            file.write(data)
        os.replace(draft, self._path(name))

    def get(self, name: str) -> bytes | None:
        with suppress(FileNotFoundError), open(self._path(name), "rb") as file:
            return file.read()

    def discard(self, name: str) -> None:
        with suppress(FileNotFoundError):
            os.unlink(self._path(name))

    def _path(self, name: str) -> str:
        return os.path.join(self._folder, name)
