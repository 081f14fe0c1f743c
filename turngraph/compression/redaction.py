"""Taking secrets out of text that we derive and store. Every repeat is bounded, so the scan is linear."""

import re
from collections.abc import Callable

Redactor = Callable[[str], str]

REDACTED = "[REDACTED]"

_PRIVATE_KEY = re.compile(
    r"-----BEGIN [A-Z ]{0,30}PRIVATE KEY[A-Z ]{0,10}-----(?:[A-Za-z0-9+/=\s\\:,]|-(?!----)){0,16000}+"
    r"(?:-----END [A-Z ]{0,40}-----)?"
)
_KNOWN_KEY = re.compile(
    r"\b(?:sk-|[sr]k_(?:live|test)_|gh[pousr]_|github_pat_|glpat-|xox[abeprs]-|hf_|gsk_|xai-|npm_|pypi-|AIza|lsv2_|ya29\.)"
    r"(?=[\w-]{0,64}[0-9A-Z])[\w-]{16,512}"
    r"|\b(?:AKIA|ASIA)[A-Z0-9]{16}\b"
    r"|(?<![\w-])eyJ[\w-]{8,512}+\.[\w-]{8,8192}+\.[\w-]{8,2048}"
)
_AUTHORIZATION = re.compile(r"((?:Bearer|[Aa]uthorization: (?:Basic|[Tt]oken|bearer)) )[\w.~+/=-]{16,4096}")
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


def redact_secrets(text: str) -> str:
    text = _KNOWN_KEY.sub(REDACTED, _PRIVATE_KEY.sub(REDACTED, text))
    text = _URL_PASSWORD.sub(rf"\1{REDACTED}", _AUTHORIZATION.sub(rf"\1{REDACTED}", text))
    return _ASSIGNED.sub(_assigned, text)
