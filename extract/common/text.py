"""Reading a user's text file."""

import logging
import math
from pathlib import Path

import charset_normalizer

from extract.common.errors import CommandError

logger = logging.getLogger(__name__)

MAX_TEXT_BYTES = 1_000_000_000  # about 6 million detections in JSON

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # in order of preference


def require_max_size(path: Path, byte_count: int, max_bytes: int) -> None:
    """Reject a file before it is parsed, since parsing takes many times its size in memory."""
    if byte_count > max_bytes:
        raise CommandError(
            f"{path} holds {byte_count / 1e6:,.0f} MB of data, and the limit for this kind of "
            f"file is {max_bytes / 1e6:,.0f} MB. Check that the path is correct."
        )


def read_text(path: Path) -> str:
    """Decode UTF-8, UTF-16 or Windows-1252, and end each line with a line feed."""
    try:
        require_max_size(path, path.stat().st_size, MAX_TEXT_BYTES)
        data = path.read_bytes()
    except OSError as error:
        raise CommandError(f"Cannot read {path}: {error.strerror}.") from None
    # The library's plausibility scores are noise on a short table, so they are not used.
    candidates = charset_normalizer.from_bytes(
        data, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False
    )
    if not candidates:
        raise CommandError(f"{path} is not UTF-8, UTF-16 or Windows-1252 text. Save it as UTF-8.")
    best_match = min(candidates, key=lambda candidate: _ENCODINGS.index(candidate.encoding))
    if best_match.encoding == "cp1252":
        logger.info("Reading %s as Windows-1252. If characters are wrong, save it as UTF-8.", path)
    text = str(best_match).removeprefix("\ufeff")
    return text.replace("\r\n", "\n").replace("\r", "\n")
