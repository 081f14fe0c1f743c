"""Markdown that is rendered while it arrives.

A later line can change how its block looks, as a table's row changes the widths of its columns. So a block is printed
only when it is complete. Until then the prompt draws its last rows, and can draw them again.
"""

import io
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import ClassVar

from markdown_it import MarkdownIt
from markdown_it.token import Token
from rich.console import Console, ConsoleOptions, RenderResult
from rich.markdown import CodeBlock, Markdown, MarkdownElement, TableElement
from rich.syntax import Syntax
from rich.table import Table
from rich.text import Text
from rich.theme import Theme

from turngraph.cli.display import Writer
from turngraph.printable import printable

# Rich shows nothing for HTML or for a link's definition, so `List<String>` would lose its end. These stay as written.
_PARSER = (
    MarkdownIt()
    .enable(["table", "strikethrough"])
    .disable(["html_block", "html_inline", "entity", "reference", "image"])
)
_THEME = Theme({"markdown.code": "cyan"})
"""No background is set, so that light terminals and dark ones both work."""
_MAX_NESTING = 12
"""Deeper lists and quotes leave no room for their text, and the parser drops what lies deeper than 20."""
_PROMPT_ROWS = 4
_REPARSE_GROWTH = 1.02
"""An open block is parsed again only once it has grown by this factor, so that a very long one stays cheap."""


def _highlighted(code: str, language: str) -> Text:
    text = Syntax("", language or "text", theme="ansi_dark").highlight(code.rstrip("\n"))
    text.remove_suffix("\n")
    return text


class _Code(CodeBlock):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield _highlighted(self.text.plain, self.lexer_name)


class _Table(TableElement):
    """Rich would cut a long word in a narrow column, and the word may be the path that the user asked for."""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for table in super().__rich_console__(console, options):
            if isinstance(table, Table):
                for column in table.columns:
                    column.overflow = "fold"
            yield table


class _Block(Markdown):
    elements: ClassVar[dict[str, type[MarkdownElement]]] = {
        **Markdown.elements,
        "fence": _Code,
        "code_block": _Code,
        "table_open": _Table,
    }

    def __init__(self, tokens: Sequence[Token]) -> None:
        super().__init__("", hyperlinks=False)  # A link shows where it leads.
        self.parsed = list(tokens)
        for token in (child for parent in tokens for child in parent.children or ()):
            token.content = printable(token.content)  # The parser decodes %1b in a link's text.
            if token.type == "softbreak":  # A model that starts a new line means one.
                token.type = "hardbreak"
            elif token.markup == "__":  # Models write bold with asterisks, so this is a name such as __init__.py.
                token.type = "text"
                token.content = "__"


def _blocks(source: str) -> Iterator[tuple[int, list[Token]]]:
    """Each outermost block, with the number of its first line."""
    tokens = _PARSER.parse(source)
    starts = [(index, token.map[0]) for index, token in enumerate(tokens) if token.level == 0 and token.map]
    for (start, line), (stop, _) in zip(starts, [*starts[1:], (len(tokens), 0)], strict=False):
        yield line, tokens[start:stop]


def _rendered(source: str, wraps_code: bool = False) -> str:
    """Text with colour codes. Code is left for the terminal to wrap, so that a long command can be copied whole."""
    console = Console(file=io.StringIO(), force_terminal=True, width=_size()[0], theme=_THEME)
    parts = []
    blocks = list(_blocks(source))
    lines = source.split("\n")
    for index, (line, tokens) in enumerate(blocks):
        with console.capture() as captured:
            if tokens[0].type == "fence":
                code = _highlighted(tokens[0].content, tokens[0].info.strip().partition(" ")[0])
                console.print(code, soft_wrap=not wraps_code)
            elif max(token.level for token in tokens) > _MAX_NESTING:
                stop = blocks[index + 1][0] if index + 1 < len(blocks) else None
                console.print(Text("\n".join(lines[line:stop])))
            else:
                console.print(_trimmed(console, _Block(tokens)), soft_wrap=True)
        parts.append(captured.get())
    return "\n".join(parts)


def _trimmed(console: Console, block: _Block) -> Text:
    """Without the spaces that Rich pads rows with, and without blank rows at either end."""
    rows = [
        Text.assemble(*((segment.text, segment.style or "") for segment in row))
        for row in console.render_lines(block, pad=False)
    ]
    for row in rows:
        row.rstrip()
    filled = [index for index, row in enumerate(rows) if row] or [0]
    return Text("\n").join(rows[filled[0] : filled[-1] + 1])


@lru_cache(maxsize=1)  # The prompt asks several times for each frame.
def _last_rows(source: str, gap: str, columns: int, rows: int) -> str:
    lines = source.strip("\n").split("\n")
    if len(lines) > 2 * rows:  # The first two lines say whether this is code or a table.
        lines[2:-rows] = []
    shown = gap + _rendered("\n".join(line[-2 * columns * rows :] for line in lines), wraps_code=True)
    return "\n".join(shown.split("\n")[-rows - 1 :])


def _size() -> tuple[int, int]:
    """The columns and the rows that a reply may take. A full row would make some terminals skip a line."""
    columns, rows = shutil.get_terminal_size()
    return max(columns - 1, 20), max(rows - _PROMPT_ROWS, 1)


class MarkdownText(Writer):
    """For use under a prompt. `redraw` asks the prompt to draw `preview` again.

    It need not pause, since the open block is drawn below whatever is printed.
    """

    def __init__(self, redraw: Callable[[], None]) -> None:
        self._redraw = redraw
        self._open = ""
        """The text that has not been printed yet."""
        self._parsed_chars = 0
        self._held = ""
        """A carriage return, which the next piece may complete to a line end."""
        self._gap = ""
        """The blank line that the next block needs, once one has been printed."""

    def add(self, text: str) -> None:
        text = self._held + text
        self._held = "\r" if text.endswith("\r") else ""
        self._open += printable(text.removesuffix("\r").replace("\r\n", "\n"))
        if "\n" in text and len(self._open) > self._parsed_chars * _REPARSE_GROWTH:
            self._print_complete_blocks()
        self._redraw()

    def finish(self) -> None:
        self._print(self._open)
        self._open = ""
        self._held = ""
        self._gap = ""
        self._parsed_chars = 0
        self._redraw()

    def abandon(self) -> None:
        self.finish()

    def preview(self) -> str:
        """The last rows of the open block, as many as fit on the screen."""
        return _last_rows(self._open, self._gap, *_size()) if self._open.strip() else ""

    def _print_complete_blocks(self) -> None:
        """Only whole lines count: `2` looks like a new paragraph until it becomes the `2.` of a list."""
        lines = self._open.split("\n")
        if last := max((line for line, _ in _blocks("\n".join(lines[:-1]))), default=0):
            self._print("\n".join(lines[:last]))
            self._open = "\n".join(lines[last:])
        self._parsed_chars = len(self._open)

    def _print(self, source: str) -> None:
        if text := _rendered(source):
            sys.stdout.write(self._gap + text)
            sys.stdout.flush()
            self._gap = "\n"
