"""How each scan of untrusted text grows when an awkward input grows fourfold. Linear is about 4."""

import time
from pathlib import Path

from langchain_core.messages import AIMessage, HumanMessage, ToolMessage

from turngraph import Settings, compact_messages
from turngraph.compression.notes.rules import sentences_in
from turngraph.compression.notes.symbols import symbols_in
from turngraph.compression.redaction import redact_secrets
from turngraph.compression.view.markers import defused
from turngraph.models.failures import classify
from turngraph.models.tokens import estimate_tokens
from turngraph.prompt.front_matter import split_front_matter
from turngraph.prompt.project_files import imports_in
from turngraph.storage.search import searchable

SIZE = 100_000
UNITS = [
    *("a", "aB", " ", "\n", "1", "<", "[", "< ", "汉", "a.", "a/", "-", "://", "://a:", "sk-", "eyJ", "eyJaaaaaaaaa."),
    *("token=", "token=a(", 'password="', "Bearer ", "-----BEGIN PRIVATE KEY-----", "<user", "---\n", "prompt "),
    *("@", "` ``", "<!--", "> ", "[a]: b\n"),
    *("_", "<a_", "?", "&key=", "\\", "'", '"', "sed ", "a=1 ", "(", "user ", "error ", "<<a\n", "1\t\n"),
]
SCANS = [sentences_in, redact_secrets, defused, symbols_in, estimate_tokens, searchable, split_front_matter]


def classify_error(text):
    classify(ValueError(text))


def find_imports(text):
    list(imports_in(f"{text} @ann", Path("AGENTS.md"), Path()))


def compact(text):
    """The text is a message, a remark, a command, a file and a result, so that every note's scans see it."""
    messages = [HumanMessage(text)]
    for name, arguments in [("read_file", {"path": "a.py"}), ("bash", {"command": text}), ("ask", {"about": text})]:
        messages += [AIMessage(text, tool_calls=[{"name": name, "args": arguments, "id": name}])]
        messages += [ToolMessage(f"{text} {name}", tool_call_id=name)]
    messages += [AIMessage(text), HumanMessage("Go on.")]
    compact_messages(messages, Settings(context_window=16_000, protect_last_n=1))


def seconds(scan, text):
    start = time.process_time()
    scan(text)
    return time.process_time() - start


def main():
    for scan in (*SCANS, classify_error, find_imports, compact):
        large, unit = max((seconds(scan, unit * (4 * SIZE // len(unit))), unit) for unit in UNITS)
        small = seconds(scan, unit * (SIZE // len(unit)))
        print(f"{scan.__name__}: slowest on {unit!r}, {large:.2f} s for {4 * SIZE:,} characters, {large / small:.1f}×")


if __name__ == "__main__":
    main()
