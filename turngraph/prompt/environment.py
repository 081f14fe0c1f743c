"""Facts about the machine that tools run on, and about no other."""

import platform
import shutil
import threading
from collections.abc import Hashable
from concurrent.futures import Future
from pathlib import Path

from cachetools import LRUCache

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
_probes: LRUCache[Hashable, Future[dict[str, str]]] = LRUCache(1024)
_lock = threading.Lock()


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


def _probed(backend: Backend) -> dict[str, str]:
    """Once for each process. The wait is ours, since a backend may not honour its timeout."""
    with _lock:
        if (probe := _probes.get(backend.identity)) is None:
            probe = _probes[backend.identity] = Future()
            threading.Thread(target=_probe, args=(backend, probe), daemon=True).start()
    try:
        return probe.result(PROBE_SECONDS)
    except TimeoutError:
        _settle(probe, {})
        return probe.result()


def _probe(backend: Backend, probe: Future[dict[str, str]]) -> None:
    try:
        output = backend.run(_PROBE, timeout=PROBE_SECONDS).output.decode(errors="replace")
    except Exception:  # noqa: BLE001 - a backend is the caller's code, and a turn can do without its facts
        output = ""
    pairs = (line.partition("=") for line in output.splitlines())
    _settle(probe, {name: value.strip()[:_MAX_FACT_CHARS] for name, _, value in pairs if name in (*_FACTS, "tools")})


def _settle(probe: Future[dict[str, str]], facts: dict[str, str]) -> None:
    with _lock:
        if not probe.done():
            probe.set_result(facts)
