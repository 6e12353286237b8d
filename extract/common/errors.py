"""The exceptions that commands report without a traceback."""


class CommandError(Exception):
    """The command cannot run. The message names the flag, path or value to correct."""


class InputError(Exception):
    """One video or feature file is unusable. The command continues with the others."""


class AbortedError(OSError):
    """An external failure ended the command early. Its completed outputs remain valid."""
