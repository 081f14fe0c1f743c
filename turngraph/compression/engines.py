"""The two engines that come with turngraph, and finding an engine by its name."""

from dataclasses import replace
from functools import cache
from importlib.metadata import entry_points

from turngraph.compression.builder import PlanBuilder
from turngraph.compression.engine import ContextEngine, Decision, EngineState, Pressure
from turngraph.compression.job import CompactionJob, CompactionPlan
from turngraph.compression.plan.budgets import Budgets
from turngraph.compression.plan.planning import Planner
from turngraph.errors import SettingsError

PRUNING_IS_ENOUGH = 0.5
"""Of the threshold."""
WORTH_A_SUMMARY = 0.08
"""Of the room for history: what a cut must save beyond pruning before a model is paid to summarise it."""
EARLIEST, EARLIEST_IN_WINDOW = 0.6, 0.36
"""Of the threshold, and of the window. Every compaction forgets something, so none is made in a nearly empty window."""
FIRST_FLOOR = 0.35
"""Of the threshold: the size to expect after a compaction, until the thread has had one."""
COLD_FROM = 0.2
"""Of the window. With a cold cache pruning costs nothing, so only what it forgets speaks against it."""
USUAL_SUMMARY_TOKENS = 1000
MASKING_IS_ENOUGH = 0.75
ENTRY_POINT_GROUP = "turngraph.engines"


class Compressor(ContextEngine):
    """Compacts early once resending old history has cost more than one compaction would.

    In its state, `floor` is the size after the last compaction, and `rent` is what resending more has cost since.
    """

    def update_from_response(self, state: EngineState, pressure: Pressure) -> EngineState:
        state = super().update_from_response(state, pressure)
        if pressure.saved_from is not None:
            return {**state, "floor": pressure.tokens, "rent": 0}
        excess = max(pressure.tokens - _floor(state, pressure), 0)
        return {**state, "rent": state.get("rent", 0) + round(excess * pressure.settings.cached_price)}

    def should_compress(self, state: EngineState, pressure: Pressure) -> Decision:
        decision = super().should_compress(state, pressure)
        settings = pressure.settings
        resent = state.get("rent", 0)
        limits = pressure.limits
        if pressure.is_cold and settings.early_compaction and pressure.tokens >= limits.window * COLD_FROM:
            why = f"the cache expired in {pressure.idle_seconds:,.0f} idle seconds, so pruning is free"
            return Decision("cold", why)
        earliest = max(limits.threshold * EARLIEST, limits.window * EARLIEST_IN_WINDOW)
        is_early = earliest <= pressure.tokens < limits.threshold
        if not (is_early and settings.early_compaction) or state.get("ineffective"):
            return decision
        lost_cache = _floor(state, pressure) * (1 - settings.cached_price)
        summary = pressure.tokens * settings.cached_price + USUAL_SUMMARY_TOKENS * settings.output_price
        if resent < lost_cache + summary:
            return decision
        return Decision("early", f"resending old history has cost {resent:,} tokens, more than a compaction will")

    def compress(self, job: CompactionJob) -> CompactionPlan:
        planner = Planner(job, Budgets())
        if job.summarized is not None and (cut := planner.cut(job.summarized)):
            return replace(cut, summarize=True)
        pruned = planner.pruned()
        size = job.tokens(pruned.record)
        is_automatic = job.trigger not in ("manual", "requested")
        if job.trigger == "cold" or (is_automatic and job.is_cold and size <= job.limits.usable):
            return pruned  # The next step warms the cache, and a summary can then read from that.
        if job.trigger == "full" and job.settings.background_summaries and size <= job.limits.threshold:
            return pruned  # The turn would have to wait for a summary now, and need not for one that starts later.
        if is_automatic and job.trigger != "early" and size <= job.limits.threshold * PRUNING_IS_ENOUGH:
            return pruned
        if (cut := planner.cut()) is None:
            return pruned
        if is_automatic and size <= job.limits.threshold and size - job.tokens(cut.record) < job.room * WORTH_A_SUMMARY:
            return pruned
        return replace(cut, summarize=True)


def _floor(state: EngineState, pressure: Pressure) -> int:
    return int(state.get("floor") or pressure.limits.threshold * FIRST_FLOOR)


class Masking(ContextEngine):
    def compress(self, job: CompactionJob) -> CompactionPlan:
        """When even the masked history nears the threshold, its middle gives way to the model-free handoff."""
        masked = PlanBuilder(job).prune(notes=False)
        if masked.tokens <= job.limits.threshold * MASKING_IS_ENOUGH:
            return masked.plan()
        cut = PlanBuilder(job).cut(summarize=self.writes_summaries, notes=False).plan()
        return cut if cut.stages else masked.plan()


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
