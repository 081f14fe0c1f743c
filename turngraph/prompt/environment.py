"""Facts about the machine that tools run on, and about no other."""

import platform
import shutil
import threading
from contextlib import suppress
from pathlib import Path

from cachetools import LRUCache, cached

from turngraph.backends import Backend, CommandBackend, LocalBackend
from turngraph.prompt.blocks import TEXT

PROBE_SECONDS = 4
_TOOLCHAIN = ("python3", "python", "pip", "uv")
_PROBE = (
    """printf 'system=%s\\nhome=%s\\ncwd=%s\\nuser=%s\\n' "$(uname -sm)" "$HOME" "$(pwd)" "$(whoami)"; """
    "printf tools=; "
    f"""for tool in {" ".join(_TOOLCHAIN)}; do command -v $tool >/dev/null && printf '%s ' $tool; done; echo"""
)
_FACTS = ("system", "home", "cwd", "user")
_MAX_FACT_CHARS = 200


def working_folder(backend: Backend | None, cwd: Path | None) -> str | None:
    """Where the tools run. For another machine, that is the way to it and the folder there."""
    if isinstance(backend, CommandBackend):
        return " ".join([*backend.prefix, backend.cwd or ""]).strip()
    if isinstance(backend, LocalBackend):
        return str((backend.cwd or Path.cwd()).absolute())
    if backend:
        return backend.name
    return str(cwd.absolute()) if cwd else None


def environment_facts(backend: Backend | None, cwd: Path | None, profile: str) -> str:
    if backend is None or isinstance(backend, LocalBackend):
        folder = working_folder(backend, cwd) or Path.cwd()
        system = f"{platform.system()} {platform.machine()}"
        lines = [TEXT["environment_local"].format(system=system, home=Path.home(), cwd=folder)]
        lines += [TEXT["environment_windows"]] if platform.system() == "Windows" else []
        tools = [tool for tool in _TOOLCHAIN if shutil.which(tool)]
    else:
        facts = _probed(backend)
        is_known = all(name in facts for name in _FACTS)
        lines = [TEXT["environment_remote" if is_known else "environment_unknown"].format(**facts, name=backend.name)]
        tools = facts.get("tools", "").split()
    lines += [TEXT["toolchain"].format(tools=", ".join(tools))] if tools else []
    return " ".join([*lines, TEXT["profile"].format(profile=profile)])


@cached(LRUCache(1024), key=lambda backend: backend.identity, condition=threading.Condition())
def _probed(backend: Backend) -> dict[str, str]:
    """Once for each process. The wait is ours, since a backend may not honour its timeout."""
    output = bytearray()

    def probe() -> None:
        with suppress(Exception):  # A backend is the caller's code, and a turn can do without its facts.
            output.extend(backend.run(_PROBE, timeout=PROBE_SECONDS).output)

    thread = threading.Thread(target=probe, daemon=True)
    thread.start()
    thread.join(PROBE_SECONDS)
    pairs = (line.partition("=") for line in bytes(output).decode(errors="replace").splitlines())
    return {name: value.strip()[:_MAX_FACT_CHARS] for name, _, value in pairs if name in (*_FACTS, "tools")}
