"""turngraph: a LangGraph agent loop that owns the context window.

The names in `__init__.pyi` are imported on first use, so that `turngraph --help` loads neither langgraph nor openai.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
