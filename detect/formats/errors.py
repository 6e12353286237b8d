"""Converting a parser's exception to an error that names a location in a file."""

from extract.common.errors import CommandError


def build_parse_error(location: str, error: Exception) -> CommandError:
    reason = f"missing key {error}" if isinstance(error, KeyError) else error
    return CommandError(f"{location}: {reason}.")
