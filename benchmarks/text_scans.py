"""How each scan of untrusted text grows when an awkward input grows fourfold. Linear is about 4."""

import time
from pathlib import Path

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
]
SCANS = [redact_secrets, defused, symbols_in, estimate_tokens, searchable, split_front_matter]


def classify_error(text):
    classify(ValueError(text))


def find_imports(text):
    list(imports_in(f"{text} @ann", Path("AGENTS.md"), Path()))


def seconds(scan, text):
    start = time.process_time()
    scan(text)
    return time.process_time() - start


def main():
    for scan in (*SCANS, classify_error, find_imports):
        large, unit = max((seconds(scan, unit * (4 * SIZE // len(unit))), unit) for unit in UNITS)
        small = seconds(scan, unit * (SIZE // len(unit)))
        print(f"{scan.__name__}: slowest on {unit!r}, {large:.2f} s for {4 * SIZE:,} characters, {large / small:.1f}×")


if __name__ == "__main__":
    main()
