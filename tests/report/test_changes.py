from typing import get_args

from hypothesis import given
from hypothesis import strategies as st

from turngraph.report.changes import signed_lines
from turngraph.report.wording import why_compacted
from turngraph.state.records import Trigger

LINES = st.lists(st.sampled_from(["a", "b", "c", "", "-d"]), max_size=12)


@given(LINES, LINES)
def test_a_diff_holds_both_texts(before, after):
    lines = list(signed_lines(before, after))
    assert [line[1:] for line in lines if line[0] != "+"] == before
    assert [line[1:] for line in lines if line[0] != "-"] == after


def test_a_diff_of_a_long_text_shows_only_what_changed():
    before = [f"row {number}" for number in range(50_000)]
    after = [line if number % 2 else f"{line}!" for number, line in enumerate(before)]
    assert sum(line[0] == " " for line in signed_lines(before, after)) == 25_000


def test_every_trigger_has_a_sentence_of_its_own():
    assert not [trigger for trigger in get_args(Trigger) if repr(trigger) in why_compacted(trigger)]
