"""What the user said at an interrupt. It reaches the model inside a tool's result, but it is the user's words."""

from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.messages import AnyMessage, ToolMessage

from turngraph.state.messages import as_json, encodable, payload_of, strings_in

ANSWER = "turngraph_answer"
EDITED_CALL = "turngraph_edited_call"
"""The name and the arguments that ran, where the user replaced those of the model."""
REFUSAL = "no"

_YES = {"y", "yes", "approve", "approved"}
_NO = {"n", "no"}
_LANGCHAIN_DECISION = "hitl_interrupt_decision"
_LANGCHAIN_REASON = " with reason: "


def is_approval(answer: Any) -> bool:
    return answer is True or (isinstance(answer, str) and answer.strip().lower() in _YES)


def is_bare_refusal(answer: Any) -> bool:
    return answer is False or (isinstance(answer, str) and answer.strip().lower() in _NO)


def decision_in(answer: Any) -> Mapping[str, Any]:
    """The answer as a decision in LangChain's standard form. Empty if it is not one."""
    if isinstance(answer, Mapping) and isinstance(decisions := answer.get("decisions"), list) and len(decisions) == 1:
        answer = decisions[0]
    is_decision = isinstance(answer, Mapping) and answer.get("type") in ("approve", "edit", "reject", "respond")
    return answer if is_decision else {}


def as_decision(answer: Any) -> Mapping[str, Any]:
    """The answer to an approval. A plain yes approves, and any other text is the reason for a rejection."""
    if decision := decision_in(answer):
        return decision
    if is_approval(answer):
        return {"type": "approve"}
    if isinstance(answer, str) and answer.strip() and not is_bare_refusal(answer):
        return {"type": "reject", "message": answer}
    return {"type": "reject"}


def with_answers(result: ToolMessage, answers: Sequence[Any]) -> ToolMessage:
    """The result, marked with what the user answered while its tool ran."""
    marks: dict[str, Any] = {}
    if words := "\n".join(filter(None, (_words(answer, payload_of(result)) for answer in answers))):
        marks[ANSWER] = encodable(words)
    for decision in map(decision_in, answers):
        if isinstance(edited := decision.get("edited_action"), Mapping) and isinstance(edited.get("args"), dict):
            marks[EDITED_CALL] = {"name": edited.get("name") or result.name, "args": edited["args"]}
    return result.model_copy(update={"additional_kwargs": {**result.additional_kwargs, **marks}}) if marks else result


def _words(answer: Any, result: str) -> str:
    """Only what the result repeats is kept: a tool may ask for a password that the model must never see."""
    if decision := decision_in(answer):
        if decision["type"] == "edit":
            return as_json(decision.get("edited_action"))
        answer = decision.get("message") or decision["type"] == "approve"
    if is_approval(answer):  # It matters as the answer to a question, and not as one of many approvals.
        return result.strip() if is_approval(result) else ""
    if is_bare_refusal(answer):
        return REFUSAL
    parts = list(strings_in(answer)) or [as_json(answer)]
    repeated = [part for part in parts if part.strip() in result or as_json(part)[1:-1] in result]
    return as_json(answer) if repeated == parts and not isinstance(answer, str) else "\n".join(repeated)


def answer_of(message: AnyMessage) -> str:
    """The user's words in a result, including one that LangChain's approval middleware wrote in place of a tool's."""
    marks = message.additional_kwargs
    if not marks or not isinstance(message, ToolMessage):
        return ""
    if marks.get("lc_source") != _LANGCHAIN_DECISION or ANSWER in marks:
        return str(marks.get(ANSWER, ""))
    text = payload_of(message)
    if message.status != "error":
        return text
    return text.partition(_LANGCHAIN_REASON)[2] or REFUSAL
