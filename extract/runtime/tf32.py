"""Stopping cuDNN from computing fp32 convolutions in TF32, which has a 10-bit mantissa."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

_lock = threading.Lock()
_flags_context = ExitStack()
_block_count = 0


@contextmanager
def disable_tf32() -> Iterator[None]:
    """The flags are process-wide, so they are restored when the last concurrent block ends."""
    global _block_count
    with _lock:
        if _block_count == 0:
            _flags_context.enter_context(torch.backends.cudnn.flags(enabled=True, allow_tf32=False))
        _block_count += 1
    try:
        yield
    finally:
        with _lock:
            _block_count -= 1
            if _block_count == 0:
                _flags_context.close()
