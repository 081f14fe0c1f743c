"""turngraph: a LangGraph agent loop that owns the context window.

Names are imported on first use, so that `turngraph --help` loads neither langgraph nor openai.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from turngraph.backends import Backend as Backend
    from turngraph.backends import CommandBackend as CommandBackend
    from turngraph.backends import CommandResult as CommandResult
    from turngraph.backends import LocalBackend as LocalBackend
    from turngraph.compression.builder import PlanBuilder as PlanBuilder
    from turngraph.compression.compressor import Compressor as Compressor
    from turngraph.compression.engine import ContextEngine as ContextEngine
    from turngraph.compression.engine import Decision as Decision
    from turngraph.compression.engine import EngineState as EngineState
    from turngraph.compression.engine import Pressure as Pressure
    from turngraph.compression.job import CompactionJob as CompactionJob
    from turngraph.compression.job import CompactionPlan as CompactionPlan
    from turngraph.compression.limits import Limits as Limits
    from turngraph.compression.masking import Masking as Masking
    from turngraph.compression.roles import Role as Role
    from turngraph.compression.standalone import compact_messages as compact_messages
    from turngraph.compression.summary_request import SummaryRequest as SummaryRequest
    from turngraph.errors import ContextWindowError as ContextWindowError
    from turngraph.errors import InputError as InputError
    from turngraph.errors import SettingsError as SettingsError
    from turngraph.errors import StorageError as StorageError
    from turngraph.errors import ThreadBusyError as ThreadBusyError
    from turngraph.errors import TurngraphError as TurngraphError
    from turngraph.graph.create import create_context_agent as create_context_agent
    from turngraph.graph.embedding import add_context_agent as add_context_agent
    from turngraph.middleware.context import ContextMiddleware as ContextMiddleware
    from turngraph.middleware.state import ContextState as ContextState
    from turngraph.models.openai_chat import OpenAIChat as OpenAIChat
    from turngraph.models.scripted import ScriptedModel as ScriptedModel
    from turngraph.replay.compare import compare_policies as compare_policies
    from turngraph.replay.comparison import Comparison as Comparison
    from turngraph.replay.player import replay_conversation as replay_conversation
    from turngraph.replay.result import Replay as Replay
    from turngraph.replay.scoring import Loss as Loss
    from turngraph.report.data import acontext_report as acontext_report
    from turngraph.report.data import context_report as context_report
    from turngraph.runtime.channels import RunContext as RunContext
    from turngraph.runtime.checkpointer import SqliteCheckpointer as SqliteCheckpointer
    from turngraph.settings import Settings as Settings
    from turngraph.state.events import Event as Event
    from turngraph.threads.compress import acompress as acompress
    from turngraph.threads.compress import compress as compress
    from turngraph.threads.manage import adelete_thread as adelete_thread
    from turngraph.threads.manage import asteer as asteer
    from turngraph.threads.manage import copy_messages as copy_messages
    from turngraph.threads.manage import delete_thread as delete_thread
    from turngraph.threads.manage import steer as steer
    from turngraph.threads.requests import Request as Request
    from turngraph.threads.requests import arequest_at as arequest_at
    from turngraph.threads.requests import request_at as request_at
    from turngraph.threads.requests import requests_of as requests_of
    from turngraph.tools.output import limit_output as limit_output
else:
    _EXPORTS = {
        "backends": ("Backend", "CommandBackend", "CommandResult", "LocalBackend"),
        "compression.builder": ("PlanBuilder",),
        "compression.compressor": ("Compressor",),
        "compression.engine": ("ContextEngine", "Decision", "EngineState", "Pressure"),
        "compression.job": ("CompactionJob", "CompactionPlan"),
        "compression.limits": ("Limits",),
        "compression.masking": ("Masking",),
        "compression.roles": ("Role",),
        "compression.standalone": ("compact_messages",),
        "compression.summary_request": ("SummaryRequest",),
        "errors": (
            "ContextWindowError",
            "InputError",
            "SettingsError",
            "StorageError",
            "ThreadBusyError",
            "TurngraphError",
        ),
        "graph.create": ("create_context_agent",),
        "graph.embedding": ("add_context_agent",),
        "middleware.context": ("ContextMiddleware",),
        "middleware.state": ("ContextState",),
        "models.openai_chat": ("OpenAIChat",),
        "models.scripted": ("ScriptedModel",),
        "replay.compare": ("compare_policies",),
        "replay.comparison": ("Comparison",),
        "replay.player": ("replay_conversation",),
        "replay.result": ("Replay",),
        "replay.scoring": ("Loss",),
        "report.data": ("acontext_report", "context_report"),
        "settings": ("Settings",),
        "state.events": ("Event",),
        "runtime.channels": ("RunContext",),
        "runtime.checkpointer": ("SqliteCheckpointer",),
        "threads.compress": ("acompress", "compress"),
        "threads.manage": ("adelete_thread", "asteer", "copy_messages", "delete_thread", "steer"),
        "threads.requests": ("Request", "arequest_at", "request_at", "requests_of"),
        "tools.output": ("limit_output",),
    }
    _MODULES = {name: module for module, names in _EXPORTS.items() for name in names}
    __all__ = sorted(_MODULES)

    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module 'turngraph' has no attribute {name!r}")
        return getattr(import_module(f"turngraph.{_MODULES[name]}"), name)

    def __dir__():
        return __all__
