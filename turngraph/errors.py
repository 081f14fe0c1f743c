"""The errors that turngraph raises on purpose. Each message names the cause and the way out."""


class TurngraphError(Exception):
    """Base of every error that turngraph raises on purpose."""


class SettingsError(TurngraphError, ValueError):
    """A setting or an argument cannot be used."""


class InputError(TurngraphError, ValueError):
    """A file or a message cannot be read, or is past a stated limit."""


class ContextWindowError(TurngraphError):
    """The request cannot be made to fit the model's window."""


class WrongUserError(TurngraphError):
    """The thread belongs to another user."""


class SpendLimitError(TurngraphError):
    """A model call was refused, because the thread has reached a spend limit."""


class StorageError(TurngraphError):
    """The database cannot be read or written."""


class ThreadBusyError(StorageError):
    """Another run is writing to this thread."""
