"""The failures that a user can act on. The command line prints them without a stack trace."""


class UserError(Exception):
    """A mistake in the input, the paths or the settings. The message names the cause and the remedy."""

    exit_code = 2


class RefusedError(UserError):
    """The run would have replaced good recommendations with doubtful ones. Trying again cannot help."""

    exit_code = 3


class BusyError(UserError):
    """Another run holds the output. Trying again later can help."""

    exit_code = 4
