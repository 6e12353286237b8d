"""Decoding with NVDEC. FFmpeg still parses the stream, so timestamps do not change."""

import av
from av.codec.hwaccel import HWAccel, HWDevice


def create_nvdec(device: str) -> HWAccel:
    """`device` is cuda or cuda:N. Unsupported streams fall back to software decoding."""
    return HWAccel("cuda", _get_device_index(device), allow_software_fallback=True)


def diagnose_nvdec(device: str) -> str | None:
    """Return FFmpeg's error message if it cannot open `device`."""
    try:
        HWDevice("cuda", _get_device_index(device))
    except (av.FFmpegError, ValueError) as error:
        return str(error)
    return None


def _get_device_index(device: str) -> str:
    return device.partition(":")[2] or "0"
