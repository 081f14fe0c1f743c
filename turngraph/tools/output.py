"""`limit_output`, with which a caller's tool cuts its own output before any budget applies."""

from turngraph.settings import Settings
from turngraph.tools.text import TEXT

_HEAD_SHARE = 0.4


def cut_line(line: str, chars: int) -> str:
    return line if len(line) <= chars else line[:chars] + TEXT["line_cut"].format(chars=len(line) - chars)


def cut_middle(text: str, chars: int) -> str:
    """More of the end is kept than of the start, since errors come last."""
    if len(text) <= chars:
        return text
    kept = max(chars - len(TEXT["output_cut"].format(chars=len(text))) - 2, 0)
    head = int(kept * _HEAD_SHARE)
    return f"{text[:head]}\n{TEXT['output_cut'].format(chars=len(text) - kept)}\n{text[len(text) - (kept - head) :]}"


def limit_output(text: str, settings: Settings | None = None) -> str:
    """Hold a tool's output to `max_lines`, `max_line_length` and `max_output_chars`. Each cut is marked.

    What is cut here is gone. Output that the model may need whole is better returned whole, to be spilled.
    """
    settings = settings or Settings.model_construct()
    lines = text.split("\n")
    if text.removesuffix("\n").count("\n") >= settings.max_lines:
        head = int(settings.max_lines * _HEAD_SHARE)
        gone = slice(head, len(lines) - (settings.max_lines - head - 1))
        lines[gone] = [TEXT["output_cut"].format(chars=sum(len(line) + 1 for line in lines[gone]))]
    return cut_middle("\n".join(cut_line(line, settings.max_line_length) for line in lines), settings.max_output_chars)
