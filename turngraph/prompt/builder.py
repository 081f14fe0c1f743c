"""The system prompt in three tiers, ordered by how rarely they change, since a cache matches from the start."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime

from turngraph.backends import Backend
from turngraph.errors import InputError, StorageError
from turngraph.models.tokens import count_text
from turngraph.prompt.blocks import TEXT, Block
from turngraph.prompt.context_files import char_cap, cut_to, project_context
from turngraph.prompt.environment import environment_facts, working_folder
from turngraph.prompt.guidance import model_guidance, platform_hint, self_introduction, tool_guidance
from turngraph.prompt.memory import FILES, FileMemory, Memory, StoreMemory, Target
from turngraph.prompt.project_files import read_or_warn
from turngraph.prompt.skills import skill_roots
from turngraph.prompt.skills_index import skills_index
from turngraph.settings import Settings
from turngraph.state.events import NoticeEvent, warning
from turngraph.state.messages import checksum, encodable
from turngraph.state.records import BlockSize, Prompt
from turngraph.state.tool_names import USUAL_NAMES, ToolNames

CALLER = "system_prompt"
"""The name of the block that holds the caller's own text."""
SKILL_TOOLS = ("skills_list", "skill_view", "skill_manage")
ExternalMemory = Callable[[str | None], str | None]
"""Given the run's memory namespace, returns a block of text for the prompt."""


def today() -> str:
    """To the day only: a finer time would give every new prompt different bytes."""
    now = datetime.now().astimezone()
    return f"{now:%A, %B} {now.day}, {now:%Y (UTC%z)}"


def wording_of(identity: str | None, tool_names: ToolNames) -> int:
    return 0 if identity is None and tool_names == USUAL_NAMES else checksum(repr((identity, tuple(tool_names))))


def split_prompt(prompt: Prompt) -> tuple[str, str, str]:
    """Our text before the caller's, the caller's, and ours after it."""
    text = prompt["text"]
    before, after = prompt["around_caller"]
    caller = text[before : len(text) - after].removeprefix("\n\n" if before else "")
    return text[:before], caller.removesuffix("\n\n" if after else ""), text[len(text) - after :]


def has_caller_text(prompt: Prompt, text: str) -> bool:
    return split_prompt(prompt)[1] == encodable(text)


def with_caller_text(prompt: Prompt, text: str) -> Prompt:
    """The same prompt around a new text from the caller. Its files and memory stay as they were read."""
    before, _, after = split_prompt(prompt)
    blocks = [block for block in prompt["blocks"] if block["name"] != CALLER]
    stable = [block["tier"] for block in blocks].count("stable")
    blocks[stable:stable] = [BlockSize(name=CALLER, tier="context", tokens=count_text(text))] if text else []
    return {**prompt, "text": "\n\n".join(filter(None, (before, encodable(text), after))), "blocks": blocks}


def _text_of(blocks: Iterable[Block]) -> str:
    return encodable("\n\n".join(block.text for block in blocks if block.text))


@dataclass
class PromptBuilder:
    """Builds one prompt. Its warnings are its own, so threads that build at once never see each other's."""

    settings: Settings
    model: str
    window: int
    tools: Collection[str]
    is_middleware: bool = False
    identity: str | None = None
    system_prompt: str | None = None
    tool_names: ToolNames = USUAL_NAMES
    backend: Backend | None = None
    guidance: Mapping[str, str] = field(default_factory=dict)
    memory: Memory | None = None
    """Where this run's person keeps memory and skills."""
    shows_memory: bool = True
    memory_namespace: str | None = None
    external_memory: ExternalMemory | None = None
    thread_id: str = ""
    started: str = field(default_factory=today)
    warnings: list[NoticeEvent] = field(default_factory=list)
    is_incomplete: bool = False
    """A store or a hook failed, so the prompt lacks a part that the next turn should try for again."""

    def build(self) -> Prompt:
        blocks = list(self.blocks())
        place = next((index for index, block in enumerate(blocks) if block.name == CALLER), 0)
        before = _text_of(blocks[:place])
        after = _text_of(block for block in blocks[place:] if block.name != CALLER)
        prompt = Prompt(
            text=_text_of(blocks),
            blocks=[{"name": b.name, "tier": b.tier, "tokens": count_text(b.text)} for b in blocks if b.text],
            model=self.model,
            window=self.window,
            memory_namespace=self.memory_namespace,
            started=self.started,
            folder=working_folder(self.backend, self.settings.cwd),
            around_caller=[len(before), len(after)],
        )
        if wording := wording_of(self.identity, self.tool_names):
            prompt["wording"] = wording
        if self.is_incomplete:
            prompt["is_incomplete"] = True
        return prompt

    def blocks(self) -> Iterator[Block]:
        """As middleware, there are only the blocks that our tools need and those that the settings ask for."""
        is_whole = not self.is_middleware
        if is_whole:
            yield Block("identity", "stable", self._identity(), "the caller dropped it")
            yield Block("general guidance", "stable", TEXT["general"])
        yield self_introduction(self.tools, self.backend)
        yield from tool_guidance(self.tools, self.settings, self.guidance, self.tool_names)
        if is_whole:
            yield from model_guidance(self.model, bool(self.tools), self.settings)
        yield self._skills()
        yield self._environment()
        yield platform_hint(self.settings)

        if is_whole:
            yield Block(CALLER, "context", self.system_prompt or "", "the caller gave none")
        yield self._project()

        yield self._memory("memory", self.settings.memory_enabled)
        yield self._memory("user", self.settings.user_profile_enabled)
        yield self._external_memory()
        started = TEXT["started" if is_whole else "started_alone"].format(date=self.started, model=self.model)
        thread = TEXT["thread"].format(thread=self.thread_id) if self.settings.thread_id_in_prompt else ""
        yield Block("date and model", "volatile", f"{started} {thread}".strip())

    def _identity(self) -> str:
        settings = self.settings
        if self.identity is not None:
            return self.identity
        if settings.home is None or settings.load_soul is False:
            return TEXT["identity"]
        path = settings.home / "SOUL.md"
        text = read_or_warn(path, self.warnings)
        cap = char_cap([text], self.window, settings.context_file_max_chars)
        return cut_to(text, cap, path, self.warnings) or TEXT["identity"]

    def _skills(self) -> Block:
        if not any(tool in self.tools for tool in SKILL_TOOLS):
            return Block("skills index", "stable", why_absent="no skill tool is installed")
        try:
            users_files = self.memory.skill_files() if isinstance(self.memory, StoreMemory) else {}
        except StorageError as error:
            self._go_without("store", f"the user's own skills could not be read: {error}")
            users_files = {}
        index, notices = skills_index(self.tools, self.window, self.settings, users_files)
        missing = (folder for folder in self.settings.skill_dirs if not folder.is_dir())
        self.warnings += notices
        self.warnings += [warning("skill", f"{folder}: is in skill_dirs but is no folder") for folder in missing]
        folders = ", ".join(map(str, skill_roots(self.settings))) or "any folder"
        return Block("skills index", "stable", index, f"no usable skill in {folders}")

    def _environment(self) -> Block:
        settings = self.settings
        if settings.environment_hints is False:
            return Block("environment", "stable", why_absent="environment_hints is off")
        if not (settings.environment_hints or self.backend or settings.cwd):
            return Block("environment", "stable", why_absent="there is no backend and no cwd")
        return Block("environment", "stable", environment_facts(self.backend, settings.cwd, settings.profile))

    def _project(self) -> Block:
        cwd = self.settings.cwd
        if cwd is None or self.settings.skip_context_files:
            return Block("project files", "context", why_absent="skip_context_files is on" if cwd else "cwd is not set")
        text = project_context(cwd, self.window, self.settings.context_file_max_chars, self.warnings)
        why = f"no usable TURNGRAPH.md, AGENTS.md, CLAUDE.md or Cursor rules for {cwd}"
        return Block("project files", "context", text, why)

    def _memory(self, target: Target, is_enabled: bool) -> Block:
        name = FILES[target]
        if self.memory is None or not self.shows_memory:
            return Block(name, "volatile", why_absent="no memory tool is installed")
        if not is_enabled:
            return Block(name, "volatile", why_absent="it is switched off")
        try:
            text = self.memory.read(name, lambda problem: self.warnings.append(warning("encoding", problem))).strip()
        except StorageError as error:
            self._go_without("store", f"the user's {name} could not be read: {error}")
            return Block(name, "volatile", why_absent="the store failed")
        except InputError as error:
            self.warnings.append(warning("unreadable_file", f"{error}; it was left out"))
            return Block(name, "volatile", why_absent="it cannot be read")
        cap = min(self.settings.memory_max_chars, char_cap([text], self.window // 2, None))
        place = self.memory.home / name if isinstance(self.memory, FileMemory) else f"{name} in the store"
        text = cut_to(text, cap, place, self.warnings)
        return Block(name, "volatile", text and TEXT[f"{target}_block"].format(text=text), "it is empty")

    def _external_memory(self) -> Block:
        if self.external_memory is None:
            return Block("external memory", "volatile", why_absent="no external_memory hook was given")
        try:
            text = self.external_memory(self.memory_namespace) or ""
        except Exception as error:  # noqa: BLE001 - the caller's hook; a turn can do without it
            self._go_without("external_memory", f"the external_memory hook failed: {error!r}")
            text = ""
        return Block("external memory", "volatile", text, "the hook gave nothing")

    def _go_without(self, reason: str, problem: str) -> None:
        self.is_incomplete = True
        self.warnings.append(warning(reason, f"{problem}; the next turn tries again"))
