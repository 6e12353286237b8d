"""Verified downloads. Writes are atomic, so processes can request one file concurrently."""

import hashlib
import logging
import os
import re
from http.client import HTTPException
from pathlib import Path, PurePosixPath
from urllib.parse import urldefrag, urlsplit
from urllib.request import urlopen

import torch
from huggingface_hub.constants import ENV_VARS_TRUE_VALUES

from extract.common.console import create_progress_bar
from extract.common.errors import CommandError
from extract.common.files import hash_file, open_atomic_writer

logger = logging.getLogger(__name__)

_WEIGHTS_FILE_HINT = "Download it on another machine and pass it with --weights FILE."
_TIMEOUT_SECONDS = 15
_BLOCK_BYTES = 1 << 20
_MAX_ERROR_LENGTH = 300
_FILE_NAME_HASH = re.compile(r"-([0-9a-f]{8,})\.")  # torch.hub's convention: a SHA-256 prefix


def get_download_directory() -> Path:
    return Path(torch.hub.get_dir(), "checkpoints")


def download_file(url: str, *, hint: str = _WEIGHTS_FILE_HINT) -> Path:
    """Return the file from torch's checkpoint directory, downloading it first if necessary.

    It is verified against a `#sha256=` fragment of `url`, or else a hash prefix in its name.
    `hint` ends the error message if the file cannot be downloaded.
    """
    url, fragment = urldefrag(url)
    path = get_download_directory() / PurePosixPath(urlsplit(url).path).name
    expected_hash = fragment.removeprefix("sha256=") or _parse_hash_prefix(path.name)
    if path.exists() and (not expected_hash or hash_file(path).startswith(expected_hash)):
        return path
    if os.environ.get("HF_HUB_OFFLINE", "").upper() in ENV_VARS_TRUE_VALUES:
        problem = f"does not match SHA-256 {expected_hash}" if path.exists() else "does not exist"
        raise CommandError(
            f"{path} {problem}, and HF_HUB_OFFLINE forbids downloading {url}. {hint}"
        )
    logger.info("Downloading %s", url)
    try:
        _transfer_file(url, path, expected_hash)
    except (OSError, HTTPException) as error:
        raise CommandError(f"Could not download {url} ({error}). {hint}") from None
    return path


def create_hub_error(
    model_id: str, error: Exception, *, hint: str = _WEIGHTS_FILE_HINT
) -> CommandError:
    return CommandError(
        f"Could not download https://huggingface.co/{model_id} ({summarize_error(error)}). {hint}"
    )


def summarize_error(error: Exception) -> str:
    """Shorten a library's error message to one line."""
    return " ".join(str(error).split())[:_MAX_ERROR_LENGTH]


def _parse_hash_prefix(file_name: str) -> str:
    match = _FILE_NAME_HASH.search(file_name)
    return match[1] if match else ""


def _transfer_file(url: str, path: Path, expected_hash: str) -> None:
    """Replaces torch.hub's downloader, which has no timeout and keeps truncated files."""
    with urlopen(url, timeout=_TIMEOUT_SECONDS) as response, open_atomic_writer(path) as file:
        if response.headers.get_content_type() == "text/html":
            raise OSError("the server sent a web page, with Content-Type text/html")
        expected_bytes = int(response.headers.get("Content-Length", 0))
        hasher = hashlib.sha256()
        with create_progress_bar("Downloading", expected_bytes / 1e6, "MB") as progress_bar:
            while block := response.read(_BLOCK_BYTES):
                file.write(block)
                hasher.update(block)
                remaining_megabytes = progress_bar.total - progress_bar.n
                progress_bar.update(min(len(block) / 1e6, remaining_megabytes))
        if file.tell() < expected_bytes:
            raise OSError(f"the transfer stopped at {file.tell():,} of {expected_bytes:,} bytes")
        if not hasher.hexdigest().startswith(expected_hash):
            raise OSError(f"its SHA-256 is {hasher.hexdigest()}, expected {expected_hash}")
