"""Writing a long folder once, where many paths start with it."""

from collections import Counter
from collections.abc import Iterable, Sequence

from turngraph.compression.text import TEXT

SHORT = "…/"
_WORTH_IT = 60
"""Characters saved, which must pay for the line that explains the short form."""


def common_folder(paths: Iterable[str]) -> str:
    """The folder, with its last slash, whose short form saves the most. Empty if none is worth it."""
    folders = Counter(path[: at + 1] for path in set(paths) for at, char in enumerate(path[:300]) if char == "/")
    saved, folder = max((((len(name) - len(SHORT)) * (n - 1), name) for name, n in folders.items()), default=(0, ""))
    return folder if saved > _WORTH_IT else ""


def short_path(path: str, folder: str) -> str:
    return SHORT + path.removeprefix(folder) if folder and path.startswith(folder) else path


def with_folder_note(lines: Sequence[str], folder: str) -> str:
    """The lines as one text, which explains the short form if it uses it."""
    text = "\n".join(lines)
    return f"{TEXT['paths_note'].format(prefix=folder)}\n{text}" if folder and f" {SHORT}" in text else text
