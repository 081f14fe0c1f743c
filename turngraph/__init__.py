"""turngraph: a LangGraph agent loop that owns the context window.

The names in `__init__.pyi` are imported on first use, so that `turngraph --help` loads neither langgraph nor openai.
"""

import ast
import pkgutil

import lazy_loader


def _names_by_module() -> dict[str, list[str]]:
    """The stub is read as Python reads a module, which LangGraph's server allows inside its event loop."""
    names: dict[str, list[str]] = {}
    for node in ast.parse(pkgutil.get_data(__name__, "__init__.pyi") or b"").body:
        if isinstance(node, ast.ImportFrom) and node.module:
            names.setdefault(node.module, []).extend(alias.name for alias in node.names)
    return names


__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, submod_attrs=_names_by_module())
