"""Where a person's memory and own skills are kept: in the home folder, or for each named user in the graph's store."""

import json
import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Literal, NamedTuple

from filelock import FileLock

from turngraph.settings import Settings
from turngraph.storage.database import WAIT_SECONDS
from turngraph.storage.shelf import Shelf
from turngraph.textfiles import Warn, read_text, write_atomically

Target = Literal["memory", "user"]
FILES: dict[Target, str] = {"memory": "MEMORY.md", "user": "USER.md"}
_SKILLS = "skills.json"
_KIND = "user_memory"
_LOCKS = "memory_locks"
_FIRST_FORMAT = "memory"


class User(NamedTuple):
    """Whose run this is: the identity that a server has authenticated, and the namespace that the run asks for."""

    identity: str = ""
    namespace: str = ""

    @property
    def key(self) -> str:
        """Different for any two users."""
        return json.dumps(self)

    @property
    def label(self) -> str | None:
        """The two names as one, for `external_memory`. The extra step keeps `a/` + `b` apart from `a` + `/b`."""
        return self._joined("/-/" if self.namespace.startswith("/") else "/") or None

    @property
    def first_format_key(self) -> str | None:
        """Where the first release kept this user's memory. None if it gave another pair of names the same place."""
        if all(self) and (self.identity.endswith("/") or self.namespace.startswith("/")):
            return None
        return self._joined("/") or None

    def _joined(self, separator: str) -> str:
        return separator.join(name.replace("/", "//") for name in self if name)


class Memory(ABC):
    @abstractmethod
    def read(self, name: str, warn: Warn | None = None) -> str: ...

    @abstractmethod
    def update(self, name: str, change: Callable[[str], str]) -> None: ...

    def erase(self, scrub: Callable[[str], str]) -> None:
        """Apply `scrub` to everything that is kept here."""
        for name in FILES.values():
            if scrub(saved := self.read(name)) != saved:
                self.update(name, scrub)


class FileMemory(Memory):
    def __init__(self, home: Path) -> None:
        self.home = home

    def read(self, name: str, warn: Warn | None = None) -> str:
        path = self.home / name
        return read_text(path, warn=warn) if os.path.lexists(path) else ""

    def update(self, name: str, change: Callable[[str], str]) -> None:
        with FileLock(self.home / ".memory.lock", timeout=WAIT_SECONDS):
            write_atomically(self.home / name, change(self.read(name)))


class StoreMemory(Memory):
    def __init__(self, store: Shelf, user: User) -> None:
        self._store = store
        self._user = user

    def read(self, name: str, warn: Warn | None = None) -> str:
        saved = self._store.get(_KIND, self._user.key, name)
        if saved is None and name != _SKILLS and (old_key := self._first_format_key()):
            saved = self._store.get(_FIRST_FORMAT, old_key, name)
        return (saved or b"").decode()

    def update(self, name: str, change: Callable[[str], str]) -> None:
        with self._store.exclusive(_LOCKS, self._user.key):
            text = change(self.read(name))
            self._store.put(_KIND, self._user.key, name, text.encode(errors="backslashreplace"))

    def skill_files(self) -> dict[str, str]:
        """The text of each file of this user's skills, by its relative path."""
        return dict(json.loads(self.read(_SKILLS) or "{}"))

    def update_skill_files(self, change: Callable[[dict[str, str]], dict[str, str]]) -> None:
        self.update(_SKILLS, lambda saved: json.dumps(change(json.loads(saved or "{}")), sort_keys=True))

    def erase(self, scrub: Callable[[str], str]) -> None:
        super().erase(scrub)
        for name in FILES.values():
            if (key := self._first_format_key()) and (old := self._store.get(_FIRST_FORMAT, key, name)):
                self._store.put(_FIRST_FORMAT, key, name, scrub(old.decode()).encode())
        if any(scrub(text) != text for text in self.skill_files().values()):
            self.update_skill_files(lambda files: {path: scrub(text) for path, text in files.items()})

    def delete(self) -> None:
        """Delete all of this user's memory and skills."""
        if old_key := self._first_format_key():
            self._store.clear(_FIRST_FORMAT, old_key)
        self._store.clear(_KIND, self._user.key)
        self._store.clear(_LOCKS, self._user.key)

    def _first_format_key(self) -> str | None:
        """An entry that is on record as an authenticated user's is closed to a namespace of the same name."""
        key = self._user.first_format_key
        if key is None or self._user.identity:
            return key
        owner = self._store.get(_FIRST_FORMAT, key, "owner")
        return key if owner in (None, self._user.key.encode()) else None


def personal_memory(user: User, store: Shelf | None, settings: Settings) -> Memory | None:
    """A named user never gets the files, and a run that names nobody gets nothing unless there is only one user."""
    if not any(user):
        if not settings.single_user:
            return None
        if settings.home:
            return FileMemory(settings.home)
    return None if store is None else StoreMemory(store, user)


def why_no_memory(tool: str, user: User, settings: Settings) -> str:
    """What the caller must do for a personal tool to work."""
    if any(user):
        return f"with a memory_namespace, {tool} needs a store: pass store= to the agent"
    if settings.single_user:
        return f"{tool} needs a place to write: set home in the settings, or pass store= to the agent"
    return (
        f"{tool} needs to know whose run this is: pass context={{'memory_namespace': USER}} to each run (your own "
        "context_schema needs that field too), or set single_user=True if only one person uses this agent"
    )
