"""Taking secrets out of text that we derive and store. Every repeat is bounded, so the scan is linear."""

import re
from collections.abc import Callable, Iterable

Redactor = Callable[[str], str]
Replace = Callable[[re.Match[str]], str]

REDACTED = "[REDACTED]"

_PRIVATE_KEY = re.compile(
    r"-----BEGIN [A-Z ]{0,30}PRIVATE KEY[A-Z ]{0,10}-----(?:[A-Za-z0-9+/=\s\\:,]|-(?!----)){0,16000}+"
    r"(?:-----END [A-Z ]{0,40}-----)?"
)
_KEY_PREFIXES = (
    *("sk-", "sk_live_", "sk_test_", "rk_live_", "ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_", "glpat-"),
    *("xox", "hf_", "gsk_", "xai-", "npm_", "pypi-", "AIza", "lsv2_", "ya29."),
)
_KNOWN_KEY = re.compile(
    rf"\b(?:{'|'.join(map(re.escape, _KEY_PREFIXES))})"
    r"(?=[\w-]{0,64}[0-9A-Z])[\w-]{16,512}"
    r"|\b(?:AKIA|ASIA)[A-Z0-9]{16}\b"
    r"|(?<![\w-])eyJ[\w-]{8,512}+\.[\w-]{8,8192}+\.[\w-]{8,2048}"
)
_AUTHORIZATION = re.compile(r"((?:Bearer|uthorization: (?:Basic|[Tt]oken|bearer)) )[\w.~+/=-]{16,4096}")
_URL_PASSWORD = re.compile(r"(://[^\s/:@]{0,128}+:)[^\s/@]{1,256}+(?=@)")
_ASSIGNED = re.compile(
    r"""((?:password|passwd|passphrase|secret|token|(?:api|access|secret|private)[_-]?key)\\?["']?"""
    r"""(?:[ \t]{0,4}[:=][ \t]{0,4}| is | ))(?:(\\?["'])([^\s"'\\]{6,512}+)|([^\s"'\\,;&)`]{6,512}+))""",
    re.IGNORECASE,
)
_CODE = re.compile(r"[(\[{<]|^[$=*/~]|^[A-Za-z_][\w]{0,64}(?:\.[A-Za-z_]\w{0,64})+$")


def _assigned(match: re.Match[str]) -> str:
    """`token = read_token()` is code and `password: string` a type; a secret is quoted, or mixes in digits."""
    name, quote, value = match[1], match[2] or "", match[3] or match[4]
    is_assignment = name.rstrip()[-1] in ":="
    is_variable = name.endswith("=") and name[:-1].isupper()
    is_mixed = any(map(str.isdigit, value)) and any(map(str.isalpha, value))
    is_secret = (is_mixed or is_variable or bool(quote and is_assignment)) and not _CODE.search(value)
    return f"{name}{quote}{REDACTED}" if is_secret else match[0]


def _replaced(pattern: re.Pattern[str], cues: Iterable[str], hay: str, text: str, new: Replace) -> str:
    """Try `pattern` only where a cue occurs in `hay`: `str.find` is many times faster than a scan by regex."""
    starts = set()
    for cue in cues:
        at = hay.find(cue)
        while at >= 0:
            starts.add(at)
            at = hay.find(cue, at + 1)
    parts, done = [], 0
    for start in sorted(starts):
        if start >= done and (match := pattern.match(text, start)):
            parts += [text[done:start], new(match)]
            done = match.end()
    return "".join([*parts, text[done:]])


def _after_its_lead(match: re.Match[str]) -> str:
    return match[1] + REDACTED


def redact_secrets(text: str) -> str:
    text = _PRIVATE_KEY.sub(REDACTED, text)
    text = _replaced(_KNOWN_KEY, (*_KEY_PREFIXES, "AKIA", "ASIA", "eyJ"), text, text, lambda _: REDACTED)
    text = _replaced(_AUTHORIZATION, ("Bearer ", "uthorization: "), text, text, _after_its_lead)
    text = _URL_PASSWORD.sub(_after_its_lead, text)
    lowered = text.encode("ascii", "replace").decode().lower()  # of the same length, which str.lower does not promise
    return _replaced(_ASSIGNED, ("pass", "secret", "token", "api", "access", "private"), lowered, text, _assigned)
