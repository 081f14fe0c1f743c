"""Whether a file has changed since an old message showed its text."""

import re
from collections.abc import Callable, Sequence
from functools import cached_property

from langchain_core.messages import AnyMessage

from turngraph.compression.actions import Exchange, exchanges_in
from turngraph.compression.notes.changes import normal_path, unfollowed_changes
from turngraph.compression.roles import ToolRoles
from turngraph.compression.text import one_line
from turngraph.recall.entries import TEXT
from turngraph.state.messages import opens_turn, strings_in

_FILE_NAME = re.compile(r"(?<![\w./~-])[\w./~-]{1,300}\.[A-Za-z]\w{0,9}\b(?![(/.])")
_MATCH_IN_FILE = re.compile(r"^([^\s:]{1,300}?\.\w{1,10})(?::|-\d+-)", re.MULTILINE)
_SCANNED_CHARS = 400
_MAX_PATHS = 8


class FileChanges:
    """The changes that one transcript's calls show. One made outside the thread is not known."""

    def __init__(self, transcript: Sequence[AnyMessage], roles: ToolRoles) -> None:
        self._transcript = transcript
        self._roles = roles

    def note(self, position: int, shown: str) -> str:
        """What to say beside `shown`, a part of the message at `position`. Empty if nothing has changed."""
        own = [each for each in self._exchanges if position in (each.call_index, each.result_index)]
        paths = list(dict.fromkeys(normal_path(path) for each in own for path in _paths_in(each, shown)))[:_MAX_PATHS]
        for exchange, changes in reversed(self._changes if paths else ()):
            if exchange.result_index <= position or any(exchange is each for each in own):
                break
            if path := next(filter(changes, paths), None):
                turn = sum(map(opens_turn, self._transcript[: exchange.call_index]))
                wording = TEXT["was_changed" if exchange.action.is_on_file else "may_have_changed"]
                return wording.format(path=one_line(path, 160), turn=max(turn, 1))
        return ""

    @cached_property
    def _exchanges(self) -> list[Exchange]:
        return list(exchanges_in(self._transcript, roles=self._roles))

    @cached_property
    def _changes(self) -> list[tuple[Exchange, Callable[[str], bool]]]:
        """A command that failed may still have written something, which an edit that failed has not."""
        made = (each for each in self._exchanges if not (each.action.is_on_file and each.failed))
        return [(each, changes) for each in made if (changes := unfollowed_changes(each.action))]


def _paths_in(exchange: Exchange, shown: str) -> list[str]:
    """The files whose text a call or its result may hold."""
    if exchange.action.is_on_file:
        return [exchange.action.target]
    arguments = "\n".join(text[:_SCANNED_CHARS] for text in strings_in(exchange.action.call["args"]))
    return [*_MATCH_IN_FILE.findall(shown), *_FILE_NAME.findall(arguments)]
