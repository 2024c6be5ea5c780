"""The errors that users see. Each message names the file, the cause and the next step."""


class ProfanError(Exception):
    """Base of every error that profan raises on purpose."""

    exit_status = 2


class UsageError(ProfanError, ValueError):
    """An argument is wrong, or the output cannot be written."""


class NothingReadableError(ProfanError):
    """The path holds nothing that profan reads."""

    exit_status = 3


class DamagedInputError(ProfanError):
    """A file is damaged, or larger than profan's limits."""

    exit_status = 4
