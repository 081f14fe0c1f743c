"""Waiting before another try at a model call."""

import random

from turngraph.core.effects import Steps, pause
from turngraph.core.thread import Run
from turngraph.models.failures import TRANSIENT, Failure

MAX_WAIT_SECONDS = 120


def wait_before_retry(run: Run, failure: Failure, waits: int) -> Steps[bool]:
    """Back off if that can help. A server that asks for a very long wait is not waited for."""
    if failure.kind not in TRANSIENT or waits >= run.settings.max_retries:
        return False
    seconds = run.settings.retry_seconds * 2**waits * random.uniform(1, 1.25)
    seconds = min(seconds, MAX_WAIT_SECONDS) if failure.retry_after is None else failure.retry_after
    if seconds > MAX_WAIT_SECONDS:
        return False
    run.emit({"type": "retry", "reason": failure.kind, "message": f"{failure.message}; retrying in {seconds:.1f} s"})
    yield pause(seconds)
    return True
