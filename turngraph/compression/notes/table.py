"""The sections that code writes for the handoff. To add one, write its module and enter it here."""

from collections.abc import Iterable

from turngraph.compression.notes import (
    conversation,
    findings,
    kept,
    ledger,
    own_note,
    pinned,
    plan,
    symbols,
    working_set,
)
from turngraph.compression.notes.note import Note, Sources
from turngraph.compression.plan.budgets import Budgets

NOTES = (
    conversation.NOTE,
    pinned.NOTE,
    findings.NOTE,
    ledger.NOTE,
    kept.NOTE,
    working_set.NOTE,
    symbols.NOTE,
    plan.NOTE,
    own_note.NOTE,
)
"""In the order in which they are shown. Those that mostly grow come first, so that their start stays cached."""
REWRITTEN_ON_PRUNE = tuple(note for note in NOTES if note.is_rewritten_on_prune)


def write_notes(notes: Iterable[Note], sources: Sources, budgets: Budgets) -> dict[str, str]:
    """The text of each, by tag."""
    texts = dict.fromkeys(notes, "")
    for note in sorted(texts, key=lambda note: note.is_extra):
        tokens = _budget_of(note, sources, budgets)
        if tokens > 0:
            text = note.write(sources, tokens)
            texts[note] = text if note.quotes_the_user else sources.made_safe(text)
        sources.written[note.tag] = texts[note]
    return {note.tag: text for note, text in texts.items()}


def _budget_of(note: Note, sources: Sources, budgets: Budgets) -> int:
    if note.is_extra and not budgets.with_extras:
        return 0
    if note is pinned.NOTE:
        return note.budget(sources) if budgets.pinned is None else budgets.pinned
    return int(note.budget(sources) * budgets.scale)
