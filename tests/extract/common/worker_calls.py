"""Calls for worker processes, which import this module."""

import os
import time

from extract.common.errors import CommandError
from extract.common.worker_server import Barrier
from extract.features.preprocessing import Preprocessing
from extract.video.transform_factory import get_decoder_transform

PREPROCESSING = Preprocessing(resize=(8, 8), crop=(8, 8), mean=(0,) * 3, std=(1,) * 3, frames=1)


def sleep_between_items(seconds):
    yield os.getpid()
    time.sleep(seconds)
    yield "done"


def read_after_barrier(path):
    yield "before"
    yield Barrier()
    yield path.read_text()


def raise_command_error():
    raise CommandError("invalid option")


def count_transform_uses():
    transform = get_decoder_transform(PREPROCESSING, fps=30, device="cpu", thread_count=1)
    transform.use_count = getattr(transform, "use_count", 0) + 1
    yield transform.use_count
