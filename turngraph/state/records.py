"""The records in a checkpoint. They hold plain JSON values, so that Studio can show and edit them."""

from typing import Any, Literal, NotRequired

from typing_extensions import TypedDict

STATE_VERSION = 2

Tier = Literal["stable", "context", "volatile"]
Trigger = Literal[
    "preflight", "threshold", "early", "cold", "full", "overflow", "payload", "manual", "requested", "provider"
]
"""Why a compaction runs. `cold` is an expired cache, `full` is our own count, `overflow` and `payload` are a provider's
refusal, `requested` is the model's call of `compact`, and `provider` follows a provider's own compaction."""


class BlockSize(TypedDict):
    name: str
    tier: Tier
    tokens: int


class Prompt(TypedDict):
    """The system prompt as it was built, and what it was built for."""

    text: str
    blocks: list[BlockSize]
    model: str
    window: int
    memory_namespace: str | None
    started: str
    folder: NotRequired[str | None]
    wording: NotRequired[int]
    """A checksum of the caller's `identity` and `history_tools`, where those are not the usual ones."""
    is_incomplete: NotRequired[bool]
    """A store or a hook failed while it was built, so the next turn builds it again."""
    around_caller: NotRequired[list[int]]
    """The characters of `text` that stand before the caller's own part, and those after it."""


class Frame(TypedDict, total=False):
    """What middleware made of the last request, for the work that comes between requests."""

    system: str | list[Any]
    tools: list[dict[str, Any]]
    added_tokens: int


class Pointer(TypedDict):
    """A message of the transcript. The id decides; the index only saves a search."""

    id: str
    index: int


class Replacement(TypedDict):
    """How one message is shown after pruning."""

    of: int
    """The original's fingerprint. A message edited since then is shown as it is."""
    text: NotRequired[str]
    argument_chars: NotRequired[int]
    no_media: NotRequired[bool]
    notes: NotRequired[str]
    """Shown after the message: what is still wanted from the pruned results up to here."""
    recalled: NotRequired[str]
    """Shown before a user's message: the passages that `auto_recall` chose for it."""
    date: NotRequired[str]
    """Shown after the message: the date, because the model had not been told of this day."""


class Compaction(TypedDict, total=False):
    """What turns the transcript into the view. Empty until the first compaction."""

    head: list[Pointer]
    """Opening messages that stay in view, before the handoff."""
    handoff: dict[str, str]
    """The sections of the text that replaces the middle, in order."""
    carried: list[Pointer]
    """The user's current message and its steering, when they lie in the middle."""
    anchor: Pointer
    """The first kept message. Absent while no message has left the view."""
    replacements: dict[str, Replacement]
    unsummarized_from: Pointer
    """The first message that left the view while no summary could be written. The next summary starts there."""
    rules: list[str]
    """The user's sentences that a summarizer has named as rules."""
    through: Pointer
    """The newest message when the view was last rewritten. Signed thinking up to it is void."""


class RequestShape(TypedDict):
    """Enough about the last request to explain a cache miss."""

    model: str
    tools: int
    tool_tokens: int
    system: int
    ephemeral: int
    messages: int
    digest: int
    cached: int
    time: NotRequired[float]
    """When it was sent, if the provider has been caching."""


class LoggedRequest(TypedDict):
    """One request, as its difference from the entry before it. `core/request_log` writes and reads it."""

    version: int
    step: int
    system: str
    """The hash of the system message, which is in the details only when it changes."""
    kept: int
    """How many of the previous request's first messages after the system message stand here too."""
    added: list[str]
    """The hashes of the messages that follow those."""
    call: int
    """A checksum of the model, tools and options, which are in the details only when it changes."""
    details: str
    failed: NotRequired[bool]
    ref: NotRequired[str]
    """As stored, where on the shelf the system message is that the details leave out."""


class StartedSummary(TypedDict):
    """A summary that is being written in the background, or that waits on the shelf."""

    key: str
    stop: int
    """The length of the transcript when it started."""
    covers: int
    trigger: Trigger


class Calibration(TypedDict):
    """One request, by our count and by the provider's."""

    counter: str
    counted: int
    reported: int


class Learned(TypedDict, total=False):
    """What the provider's refusals have taught about this model."""

    window: int
    output_cap: int
    refused_at: int
    """The size of a request that was refused with no limit stated."""
    no_cache_key: bool


class ModelFacts(TypedDict, total=False):
    """What a thread knows about one model."""

    window: int
    learned: Learned
    plain: list[str]
    """The ids of messages in which this model refused something, and which it now gets as text alone."""
    anchor: Calibration
    """The calibration of our count. The key is part of the stored format, and unrelated to a compaction's anchor."""


class Meter(ModelFacts, total=False):
    """The thread's counters, with what is known about the model in use."""

    version: int
    thread: str
    first: str
    """The id of the transcript's first message, by which a thread whose old checkpoints were deleted is noticed."""
    owner: str
    """The key of the thread's first named user."""
    owner_label: str
    """All that format 1 kept of its user."""
    speaker: str
    """In a shared thread, the user whose turn it is, if that is not the owner."""
    model: str
    other_models: dict[str, ModelFacts]
    steps: int
    turn_steps: int
    turn_events: int
    """How many events the thread had when the turn began."""
    opened_by: str
    """In a graph written by hand, the id of the user's message that began the turn."""
    is_rewritten: bool
    """Whether a hook changes the text of messages, so that the view can be judged only after it."""
    last_request: RequestShape
    prompt_tokens: int
    changed_through: str
    """The last reply that was written before the start of the request last changed."""
    warned: list[str]
    """The reasons of the warnings that are given once in a turn, and have been in this one."""
    passes: int
    """Compactions tried since the model last answered."""
    refusals: int
    """Requests refused for their size since the model last answered."""
    compacted_from: int
    """The request's size before the compactions that have changed the view since the model last answered."""
    growth: int
    """The tokens by which a step has lately lengthened the request."""
    looked_ahead: bool
    """Whether the next compaction has been planned once, to see if it needs a summary."""
    started_summary: StartedSummary
    cooldown_until: float
    held: str
    """Why a due compaction is being held back, so that the caller is told once."""
    compacted_by_hand: bool
    engine: dict[str, Any]
    engine_name: str
    """The engine that made that state."""
    other_engines: dict[str, dict[str, Any]]


class Route(TypedDict):
    """Where the last node sent the turn, and why."""

    to: str
    why: str
    tokens: NotRequired[int]
    """The size of the next request, as it stood after the node."""
    has_reply: NotRequired[bool]
    """With middleware: whether `call_model` has added a reply, which the `after_model` hooks must see."""


class Pass(TypedDict, total=False):
    """The compaction under way."""

    trigger: Trigger
    focus: str | None
    why: str
    draft: Compaction
    stages: list[str]
    changed: bool


class StagedResult(TypedDict):
    """One finished tool call, waiting for the rest of its round."""

    index: int
    why: NotRequired[str]
    """What came of the call, in a line."""
    result: dict[str, Any]
    extra: list[dict[str, Any]]
    """Other messages that the tool added through a `Command`."""
    edits: NotRequired[list[dict[str, Any]]]
    """Its changes to earlier messages, and its removals."""
