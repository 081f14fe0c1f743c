"""A deferred tool gets every argument that the model gave, or does not run."""

import pytest

from tests.support.hosts import both_hosts
from tests.support.provider import calls
from tests.support.talk import THREAD, say

pytestmark = both_hosts


def purge(table: str = "orders", dry_run: bool = False) -> str:
    """Delete old rows."""
    return f"ran on {table} with dry_run={dry_run}"


@pytest.fixture
def result_of(build, provider):
    def run(given):
        provider.will(calls(("tool_call", {"name": "purge", **given})))
        build(deferred_tools=[purge]).invoke(say("go"), THREAD)
        return provider.requests[-1].last

    return run


@pytest.mark.parametrize(
    "given",
    [
        {"table": "logs", "dry_run": True},
        {"arguments": {"table": "logs"}, "dry_run": True},
        {"arguments": '{"table": "logs", "dry_run": true}', "dry_run": True},
        {"arguments.table": "logs", "arguments.dry_run": True},
    ],
)
@pytest.mark.slow
def test_an_argument_in_the_wrong_place_is_taken(result_of, given):
    assert result_of(given) == "ran on logs with dry_run=True"


@pytest.mark.parametrize(
    "given",
    [
        {"arguments": {"dry_run": False}, "dry_run": True},
        {"arguments.dry_run": True, "dry_run": False},
        {"arguments.options.dry_run": True},
        {"parameters": {"dry_run": True}},
        {"arguments": {"dryRun": True}},
    ],
)
@pytest.mark.slow
def test_an_ambiguous_or_unknown_argument_stops_the_call_and_brings_the_schema(result_of, given):
    result = result_of(given)
    assert "nothing ran" in result
    assert '"dry_run": {"default": false' in result
