"""Engines by name: ours, and those that other packages declare under the `turngraph.engines` entry point."""

from functools import cache
from importlib.metadata import entry_points

from turngraph.compression.compressor import Compressor
from turngraph.compression.engine import ContextEngine
from turngraph.compression.masking import Masking
from turngraph.errors import SettingsError

ENTRY_POINT_GROUP = "turngraph.engines"
_BUILT_IN: dict[str, type[ContextEngine]] = {"compressor": Compressor, "masking": Masking}


@cache
def engine_named(name: str) -> ContextEngine:
    if name in _BUILT_IN:
        return _BUILT_IN[name]()
    installed = entry_points(group=ENTRY_POINT_GROUP)
    if name not in installed.names:
        raise SettingsError(f"unknown context_engine {name!r}; choose from {', '.join([*_BUILT_IN, *installed.names])}")
    engine = installed[name].load()()
    if not isinstance(engine, ContextEngine):
        raise SettingsError(f"the entry point for context_engine {name!r} does not make a ContextEngine")
    return engine
