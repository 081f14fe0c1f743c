"""The default engine: prune, and when that is not enough, replace the middle with a handoff and a summary."""

from dataclasses import replace

from turngraph.compression.engine import ContextEngine, Decision, EngineState, Pressure
from turngraph.compression.job import CompactionJob, CompactionPlan
from turngraph.compression.planning import Budgets, Planner

PRUNING_IS_ENOUGH = 0.5
WORTH_A_SUMMARY = 0.05
Q = dict(patience=1.0, enough=0.0, floor=0.4)


class Compressor(ContextEngine):
    summarizes = True

    def update_from_response(self, state: EngineState, pressure: Pressure) -> EngineState:
        """Also keep count of what has been paid to resend history that a compaction would have removed."""
        state = super().update_from_response(state, pressure)
        if pressure.saved_from is not None:
            return {**state, "floor": pressure.tokens, "rent": 0}
        excess = max(pressure.tokens - _floor(state, pressure), 0)
        return {**state, "rent": state.get("rent", 0) + round(excess * pressure.settings.cached_price)}

    def should_compress(self, state: EngineState, pressure: Pressure) -> Decision:
        """Compacting when the rent paid equals its price is the interval at which the two cost least together."""
        decision = super().should_compress(state, pressure)
        settings, rent = pressure.settings, state.get("rent", 0)
        if not settings.early_compaction or pressure.tokens >= pressure.limits.threshold or state.get("ineffective"):
            return decision
        price = _floor(state, pressure) * (1 - settings.cached_price) + pressure.tokens * settings.cached_price
        price += 1000 * settings.output_price
        if rent < price * Q["patience"]:
            return decision
        return Decision("early", f"resending old history has cost {rent:,} tokens, more than a compaction will")

    def compress(self, job: CompactionJob) -> CompactionPlan:
        planner = Planner(job, Budgets.of(job))
        pruned = planner.pruned()
        cut = planner.cut()
        if cut is None:
            return pruned
        return replace(cut, summarize=True)


def _floor(state: EngineState, pressure: Pressure) -> int:
    """The size to expect after a compaction."""
    return int(state.get("floor") or pressure.limits.threshold * Q["floor"])
