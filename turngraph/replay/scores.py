"""The figures of several policies on several logs, as plain records."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from turngraph.replay.player import METHOD
from turngraph.replay.result import Replay
from turngraph.replay.scoring import KINDS, Loss


@dataclass(frozen=True)
class Score:
    """One policy on one log, or summed over several."""

    steps: int
    cost: float
    """In weighted tokens, summaries and replies included."""
    compactions: int
    loss: Loss

    @classmethod
    def of(cls, replays: Sequence[Replay], after_step: int = 0) -> "Score":
        """With `after_step`, the steps up to that one are left out."""
        steps = [step for replay in replays for step in replay.report.steps[after_step:]]
        compactions = [one for replay in replays for one in replay.report.compactions if one.after_step >= after_step]
        early = [one for replay in replays for one in replay.report.compactions if one.after_step < after_step]
        early_cost = sum(one.cost for one in early)
        early_cost += sum(step.cost for replay in replays for step in replay.report.steps[:after_step])
        loss = sum((loss for replay in replays for loss in replay.step_losses[after_step:]), Loss())
        return cls(len(steps), sum(replay.report.cost for replay in replays) - early_cost, len(compactions), loss)

    @property
    def cost_per_step(self) -> float:
        return self.cost / max(self.steps, 1)

    def cells(self) -> list[str]:
        losses = (str(getattr(self.loss, kind)) for kind in KINDS)
        return [f"{self.cost_per_step:,.0f}", f"{self.compactions:,}", *losses]


@dataclass(frozen=True, repr=False)
class Scores:
    policies: list[str]
    logs: list[str]
    replays: Mapping[tuple[str, str], Replay]
    """By the names of the policy and the log."""
    failures: Mapping[tuple[str, str], str]
    """Why a policy could not keep a log inside the window."""
    log_notes: Sequence[str] = ()

    @cached_property
    def compared_logs(self) -> list[str]:
        """Those that at least one policy finished."""
        return [log for log in self.logs if any((policy, log) in self.replays for policy in self.policies)]

    @cached_property
    def totals(self) -> dict[str, Score]:
        """By policy. One that failed on a compared log has none, since a sum over fewer logs would flatter it."""
        return {
            policy: Score.of([self.replays[policy, log] for log in self.compared_logs])
            for policy in self.policies
            if all((policy, log) in self.replays for log in self.compared_logs)
        }

    def scores_on(self, log: str) -> dict[str, Score]:
        return {name: Score.of([self.replays[name, log]]) for name in self.policies if (name, log) in self.replays}

    def rows(self) -> list[dict[str, Any]]:
        """Plain values for JSON or a data frame, one row for each policy and log."""
        return [self._row(policy, log) for policy in self.policies for log in self.logs]

    def _row(self, policy: str, log: str) -> dict[str, Any]:
        row: dict[str, Any] = {"policy": policy, "log": log, "error": self.failures.get((policy, log))}
        if replay := self.replays.get((policy, log)):
            score = Score.of([replay])
            row |= {"steps": score.steps, "cost": round(score.cost, 1), "compactions": score.compactions}
            for kind, tally in vars(score.loss).items():
                row |= {f"{kind}_lost": tally.lost, f"{kind}_needed": tally.needed}
        return row

    @property
    def title(self) -> str:
        logs = self.compared_logs
        steps = sum(next(iter(self.scores_on(log).values())).steps for log in logs)
        return f"Policies on {logs[0] if len(logs) == 1 else f'{len(logs):,} logs'}, {steps:,} steps"

    @property
    def notes(self) -> list[str]:
        """What a reader must know to judge the figures. A sentence that holds for some policies names them."""
        holders: dict[str, dict[str, None]] = {}
        for (policy, _), replay in self.replays.items():
            for caveat in replay.caveats:
                holders.setdefault(caveat, {})[policy] = None
        played = {policy for policy, _ in self.replays}
        caveats = [text if set(names) == played else f"{', '.join(names)}: {text}" for text, names in holders.items()]
        failed = [f"{policy} stopped in {log}: {cause}" for (policy, log), cause in self.failures.items()]
        windows = " and ".join(f"{n:,}" for n in sorted({replay.report.window for replay in self.replays.values()}))
        return [*failed, *caveats, f"The window is {windows} tokens. {METHOD}", *self.log_notes]
