"""Deinterlacing with FFmpeg's bwdif filter."""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain, groupby

import av
from av.filter import Graph

from extract.video.filters import build_filter_graph, get_frame_layout
from extract.video.stream_decoder import TimedFrame

_BWDIF_FILTER = ("bwdif", "mode=send_frame:deint=interlaced")


def deinterlace_frames(frames: Iterable[TimedFrame], *, thread_count: int) -> Iterator[TimedFrame]:
    """Yield one progressive frame per input frame, with the input's timing."""
    for _, group in groupby(frames, key=lambda timed_frame: get_frame_layout(timed_frame.frame)):
        for timed_frame in group:
            if not timed_frame.frame.interlaced_frame:
                yield timed_frame
                continue
            # The rest of the group passes through the filter, which copies progressive frames.
            graph = build_filter_graph(timed_frame.frame, _BWDIF_FILTER, thread_count=thread_count)
            yield from _filter_frames(graph, chain([timed_frame], group))  # noqa: B031


def _filter_frames(graph: Graph, frames: Iterable[TimedFrame]) -> Iterator[TimedFrame]:
    pending_frames: deque[TimedFrame] = deque()  # bwdif has a lookahead of one frame
    for index, timed_frame in enumerate(frames):
        timed_frame.frame.pts = index  # bwdif drops frames without a pts
        pending_frames.append(timed_frame)
        graph.vpush(timed_frame.frame)
        yield from _drain_graph(graph, pending_frames)
    graph.vpush(None)
    yield from _drain_graph(graph, pending_frames)


def _drain_graph(graph: Graph, pending_frames: deque[TimedFrame]) -> Iterator[TimedFrame]:
    while pending_frames:
        try:
            progressive_frame = graph.vpull()
        except av.BlockingIOError, av.EOFError:
            return
        yield pending_frames.popleft()._replace(frame=progressive_frame)
