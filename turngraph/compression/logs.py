"""Logging an error without the secrets that its text or its traceback may hold."""

import logging
import traceback

from turngraph.compression.redaction import Redactor


def log_error(what: str, error: BaseException, redact: Redactor, level: int = logging.WARNING) -> None:
    """The traceback goes in as text. Given the exception itself, a handler could print it raw."""
    details = "".join(traceback.format_exception(error)).rstrip()
    logging.getLogger("turngraph").log(level, "%s", redact(f"{what}\n{details}"))
