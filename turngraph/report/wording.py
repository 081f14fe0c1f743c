"""Figures and events in words, the same in the terminal and on the page."""

from collections.abc import Mapping
from typing import Any

from turngraph.report.records import ReportData, Step

_SMALLEST_SHOWN = 0.0001
_WHY_COMPACTED = {
    "preflight": "The next request would have reached the size at which the engine compacts.",
    "threshold": "The last request reached the size at which the engine compacts.",
    "early": "The window had room, but resending old history had come to cost more than one compaction.",
    "cold": "The provider's cache had expired, so rewriting the history cost nothing extra.",
    "full": "The next request would not have fitted in the window.",
    "overflow": "The provider refused the request, because it had too many tokens.",
    "payload": "The provider refused the request, because it had too many bytes or images.",
    "manual": "It was asked for, and did not wait for the window to fill.",
    "requested": "The model asked for it, with the compact tool.",
    "provider": "The provider compacted the conversation itself, and the view now starts where it did.",
}


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def money(dollars: float | None) -> str:
    if dollars is None:
        return "no price"
    if 0 < dollars < _SMALLEST_SHOWN:
        return f"<${_SMALLEST_SHOWN}"
    return f"${dollars:,.4f}" if 0 < dollars < 1 else f"${dollars:,.2f}"


def step_cost(step: Step) -> str:
    """With no price, each token is weighted by what it costs relative to an uncached prompt token."""
    return f"{step.cost:,.0f} weighted tokens" if step.dollars is None else money(step.dollars)


def why_compacted(trigger: str) -> str:
    return _WHY_COMPACTED.get(trigger, f"The engine gave the reason {trigger!r}.")


def cost_sentence(report: ReportData) -> str:
    if report.dollars is None:
        return (
            f"It cost {report.cost:,.0f} weighted tokens, against {report.cost_without_cache:,.0f} with no cache. "
            "An uncached prompt token weighs 1, and any other token its relative price. "
            f"No price is known for {', '.join(report.unpriced)}; the prices setting can give one."
        )
    cost = f"It cost {money(report.dollars)}, against {money(report.dollars_without_cache)} with no cache."
    if not report.unpriced:
        return cost
    calls = counted(sum(row.calls for row in report.spending if row.dollars is None), "call")
    return f"{cost} That leaves out {calls} to {', '.join(report.unpriced)}, for which no price is known."


def notice_text(event: Mapping[str, Any]) -> str:
    if event["type"] != "spill":
        return f"{event['type'].replace('_', ' ')}: {event['message']}"
    kept = f" as ref {event['ref']}" if event["ref"] else ""
    return f"spill: {event['chars']:,} characters from {event['tool']}{kept} ({event['reason']})"
