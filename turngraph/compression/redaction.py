"""Taking secrets out of text that we derive and store. Every repeat is bounded, so the scan is linear."""

import re
from collections.abc import Callable, Iterable

from langchain_core.messages import AnyMessage

from turngraph.compression.scanning import Cues, matches_at
from turngraph.state.memo import per_message, per_message_and
from turngraph.state.messages import calls_of, payload_of, strings_in

Redactor = Callable[[str], str]
Replace = Callable[[re.Match[str]], str]

REDACTED = "[REDACTED]"
_SHORTEST_KEY = 8
MAX_SCANNED_CHARS = 200_000

_PRIVATE_KEY = re.compile(
    r"-----BEGIN [A-Z ]{0,30}PRIVATE KEY[A-Z ]{0,10}-----"
    r"(?:(?:[^-]|-(?!----)){0,16000}+-----END [A-Z ]{0,40}-----|[A-Za-z0-9+/=\s\\→|]{0,16000}+)"
)
_WORD_START = r"(?:(?<![A-Za-z0-9_])|(?<=\\[nrt]))"  # in JSON, a line break before a key reads as the letter n
_KEY_PREFIXES = (
    *("sk-", "sk_live_", "sk_test_", "rk_live_", "ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_", "glpat-"),
    *("xox", "hf_", "gsk_", "xai-", "npm_", "pypi-", "AIza", "lsv2_", "ya29."),
    *("SG.", "shpat_", "shpss_", "whsec_", "dop_v1_", "sq0atp-", "sq0csp-", "dckr_pat_", "hvs.", "xapp-"),
    *("pplx-", "tvly-"),
)
_KNOWN_KEY = re.compile(
    rf"{_WORD_START}(?:(?:{'|'.join(map(re.escape, _KEY_PREFIXES))})"
    r"(?=[\w-]{0,64}[0-9A-Z])[\w-]{16,512}(?:\.[\w-]{32,128})?"
    r"|(?:AKIA|ASIA)[A-Z0-9]{16}\b"
    r"|eyJ[\w-]{8,512}+\.[\w-]{8,8192}+\.[\w-]{8,2048})"
)
_CREDENTIAL = re.compile(
    r"(bearer |authorization: (?:basic |token |bot )?|cookie: [\w-]{1,64}=|hooks\.slack\.com/services/)"
    r"[\w.~+/=%-]{16,4096}"
    r"|((?:-u|--user) [\"']?[\w.@-]{1,64}:)\D\S{2,256}"
    r"|(--pass(?:word)?[ =]|sshpass -p ?|(?:mysql\w{0,8}|mariadb|docker login) [^\n]{0,200}?(?<= )(?-i:-p) ?"
    r"|redis-cli [^\n]{0,200}?(?<= )-a )"
    r"[\"']?[^\s$<\"'-][^\s\"']{3,256}",
    re.IGNORECASE,
)
_URL_SECRET = re.compile(r"(://[^\s/:@]{0,128}+:)[^\s/]{1,256}(?=@)|(://)[\w.~-]{20,256}+(?=@)")
_QUERY_SECRET = re.compile(
    r"""([?&](?:amp;)?(?:[\w-]{0,30}[_-])?(?:api)?(?:key|token|secret|signature|sig|auth|password|pwd|credential|jwt|"""
    r"""appid|sessionid|code(?==[\w%./~-]{20}))=)(?![$<{\[])[^\s&#"'\\<>)]{6,4096}+""",
    re.IGNORECASE,
)
_ASSIGNED = re.compile(
    r"""((?:pass(?:word|wd|phrase|code)?|pwd|(?<=_)pw|secret|token|credentials?|(?<=[_-])(?:key|auth|pat)"""
    r"""|(?:api|access|secret|private|account|license)[_-]?key)(?:_base)?\\?["']?"""
    r"""(?:[ \t]{0,40}[:=][ \t]{0,40}| is | ))(?:(\\?["'])([^\n"'\\]{6,512}+)|([^\s"'\\,;&)`]{6,512}+))""",
    re.IGNORECASE,
)
_CUES = Cues(
    {
        _KNOWN_KEY: (*_KEY_PREFIXES, "AKIA", "ASIA", "eyJ"),
        _URL_SECRET: ("://",),
        _CREDENTIAL: (
            *("bearer ", "authorization: ", "cookie: ", "hooks.slack"),
            *("-u ", "--user ", "--pass", "sshpass", "mysql", "mariadb", "docker login", "redis-cli"),
        ),
        _ASSIGNED: (
            *("pass", "pw", "secret", "token", "credential", "key", "auth", "pat"),
            *("api", "access", "private", "account", "license"),
        ),
    }
)
_OFTEN_HARMLESS = re.compile(r"(?:pass|pwd?|key|auth|pat|credentials?)\b", re.IGNORECASE)
_PLAIN_WORDS = re.compile(r"[a-z_]{1,24}")
_CODE = re.compile(r"[(\[{<]|^[$=*~]|^[A-Za-z_][\w]{0,64}(?:\.[A-Za-z_]\w{0,64})+$")


def _assigned(match: re.Match[str]) -> str:
    """`token = read_token()` is code and `password: string` a type; a secret is quoted, or mixes in digits."""
    name = match[1]
    quote = match[2] or ""
    value = match[3] or match[4]
    if value.startswith(REDACTED) or (quote and name.lower().startswith("token") and _PLAIN_WORDS.fullmatch(value)):
        return match[0]  # A machine makes an access token, so `EOS_TOKEN = "end_of_text"` is another kind of token.
    is_literal = bool(quote) and name.rstrip()[-1] in ":=" and not value.startswith(("$", "{", "<"))
    is_variable = name.endswith("=") and name[:-1].isupper()
    is_mixed = any(map(str.isdigit, value)) and any(map(str.isalpha, value)) and " " not in value
    is_secret = is_literal or ((is_mixed or is_variable) and not _CODE.search(value))
    if _OFTEN_HARMLESS.match(name):  # `sort_key="name"` is no secret, nor is `PWD=/tmp`, nor "the tests pass 3times".
        is_password = is_variable and name.upper().startswith("PASS")
        is_set = name.rstrip()[-1] in ":=" and not value.startswith(("/", ".")) and not _CODE.search(value)
        is_secret = is_set and (is_password or (is_mixed and len(value) >= _SHORTEST_KEY))
    return f"{name}{quote}{REDACTED}" if is_secret else match[0]


def _after_its_lead(match: re.Match[str]) -> str:
    return next(filter(None, match.groups())) + REDACTED


_REPLACEMENTS: dict[re.Pattern[str], Replace] = {
    _KNOWN_KEY: lambda _: REDACTED,
    _URL_SECRET: _after_its_lead,
    _QUERY_SECRET: _after_its_lead,
    _CREDENTIAL: _after_its_lead,
    _ASSIGNED: _assigned,
}


def _replaced(text: str, matches: Iterable[re.Match[str]], replacement: Replace) -> str:
    parts = []
    done = 0
    for match in matches:
        parts += [text[done : match.start()], replacement(match)]
        done = match.end()
    return "".join([*parts, text[done:]])


def redact_secrets(text: str) -> str:
    text = _PRIVATE_KEY.sub(REDACTED, text)
    starts = _CUES.starts_in(text)
    for pattern, replacement in _REPLACEMENTS.items():
        if pattern is _QUERY_SECRET:  # It starts with "?" or "&", which can be too frequent to serve as cues.
            redacted = pattern.sub(replacement, text)
        else:
            redacted = _replaced(text, matches_at(pattern, text, starts[pattern]), replacement)
        if redacted != text:
            text = redacted
            starts = _CUES.starts_in(text)
    return text


@per_message
def words_of(message: AnyMessage) -> str:
    return "\n".join([payload_of(message), *strings_in([call["args"] for call in calls_of(message)])])


@per_message_and
def redacted_words(message: AnyMessage, redact: Redactor) -> str:
    return redact(words_of(message)[:MAX_SCANNED_CHARS])
