"""Decoder calls that fail on videos with certain names. Workers import this, so it has no torch."""

import os
import signal
import time

from extract.video import clips, decoding


def decode_video(request, buffers):
    return _inject_faults(request, decoding.decode_video(request, buffers))


def read_window_near(request, duration_fraction):
    return _inject_faults(request, clips.read_window_near(request, duration_fraction))


def _inject_faults(request, messages):
    name = request.path.stem
    for message in messages:
        yield message
        holds_slots = isinstance(message, decoding.DecodedWindow)
        if name == "crash" or (name.startswith("crash-after-window") and holds_slots):
            os.kill(os.getpid(), signal.SIGSEGV)
        if name == "hang":
            time.sleep(1000)
