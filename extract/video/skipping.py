"""Identifying, before decoding, the packets whose frames no window uses."""

from bisect import bisect, insort
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import av

# Exceeds H.264's reordering depth. This many packets are also never skipped at the start, where
# the reader validates the timestamps, or at the end, which determines the duration.
_LOOKAHEAD_PACKETS = 32
_MAX_PTS_COUNT = 4 * _LOOKAHEAD_PACKETS

# Takes the pts at which a frame is displayed, and the pts of the next frame.
type PtsPredicate = Callable[[int, int], bool]


class MarkedPacket(NamedTuple):
    packet: av.Packet
    is_unused: bool


def mark_unused_packets(
    packets: Iterable[av.Packet], is_used: PtsPredicate
) -> Iterator[MarkedPacket]:
    """After a missing or duplicate pts, no packet is marked as unused."""
    pending_packets: deque[av.Packet] = deque()
    sorted_pts: list[int] = []
    has_valid_pts = True
    for index, packet in enumerate(packets):
        pending_packets.append(packet)
        if packet.pts is None or packet.pts in sorted_pts or not packet.size:
            has_valid_pts = False
        elif packet.is_discard:  # by an edit list: normal at the start, and a cut elsewhere
            has_valid_pts &= index < _LOOKAHEAD_PACKETS
        else:
            insort(sorted_pts, packet.pts)
            del sorted_pts[:-_MAX_PTS_COUNT]
        if len(pending_packets) > _LOOKAHEAD_PACKETS:
            oldest_packet = pending_packets.popleft()
            may_skip = has_valid_pts and index >= 2 * _LOOKAHEAD_PACKETS
            is_unused = may_skip and _is_unused(oldest_packet, sorted_pts, is_used)
            yield MarkedPacket(oldest_packet, is_unused)
    for packet in pending_packets:
        yield MarkedPacket(packet, is_unused=False)


def _is_unused(packet: av.Packet, sorted_pts: list[int], is_used: PtsPredicate) -> bool:
    if packet.pts is None:
        return False
    next_index = bisect(sorted_pts, packet.pts)
    if not 0 < next_index < len(sorted_pts):
        return False
    return not is_used(sorted_pts[next_index - 1], sorted_pts[next_index])
