"""Cutting a project's instructions, and the other files in the prompt, to fit the window."""

import os
from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path

from turngraph.models.tokens import CHARS_PER_TOKEN, count_text
from turngraph.prompt.blocks import TEXT
from turngraph.prompt.project_files import ProjectFiles
from turngraph.state.events import NoticeEvent

WINDOW_SHARE = 0.06
MIN_CHARS = 20_000
MAX_CHARS = 500_000
HEAD_SHARE = 0.7
TAIL_SHARE = 0.2
MAX_WINDOW_SHARE = 0.2
"""In tokens. The floor in characters would swamp a small window."""
MAX_CHOSEN_WINDOW_SHARE = 0.5
MIN_SHARE_CHARS = 200
"""Besides its path. With less, the note on a cut would be longer than what is left of the file."""


def char_cap(texts: Sequence[str], window: int, chosen: int | None) -> int:
    cap = chosen or min(max(int(window * CHARS_PER_TOKEN * WINDOW_SHARE), MIN_CHARS), MAX_CHARS)
    sample = "".join(text[:cap] for text in texts)
    holds = window * (MAX_CHOSEN_WINDOW_SHARE if chosen else MAX_WINDOW_SHARE)
    return min(cap, int(holds * len(sample) / max(count_text(sample), 1)))


def cut_to(text: str, cap: int, path: Path | str, warnings: list[NoticeEvent]) -> str:
    if len(text) <= cap:
        return text
    head = int(cap * HEAD_SHARE)
    tail = int(cap * TAIL_SHARE)
    message = f"{path}: {len(text):,} characters were cut to {head + tail:,} to fit the prompt"
    warnings.append({"type": "truncation", "reason": "context_file", "message": message})
    note = TEXT["file_cut"].format(chars=len(text) - head - tail, path=path)
    return f"{text[:head]}\n\n{note}\n\n{text[len(text) - tail :]}"


def project_context(cwd: Path, window: int, chosen_cap: int | None, warnings: list[NoticeEvent]) -> str:
    project = ProjectFiles(cwd, warnings)
    if not (found := project.load()):
        return ""
    names = {path: os.path.relpath(path, project.folders[0]) for path in found}
    left = char_cap(list(found.values()), window, chosen_cap)
    least = accumulate(len(names[p]) + min(len(text), MIN_SHARE_CHARS + len(str(p))) for p, text in found.items())
    for path in list(found)[max(sum(chars <= left for chars in least), 1) :]:
        message = f"{path}: left out, because the files before it fill the prompt's room for project files"
        warnings.append({"type": "truncation", "reason": "context_file", "message": message})
        del found[path]
    shortest_first = sorted(found, key=lambda path: len(found[path]))  # Long files get what short ones leave.
    for position, path in enumerate(shortest_first):
        share = left // (len(found) - position)
        left -= min(len(found[path]), share)
        found[path] = cut_to(found[path], share, path, warnings)
    files = (TEXT["project_file"].format(name=names[path], text=text) for path, text in found.items())
    return "\n\n".join([TEXT["project"], *files])
