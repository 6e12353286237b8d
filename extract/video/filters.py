"""Building FFmpeg filter graphs."""

from fractions import Fraction

import av
from av.filter import Graph


def build_filter_graph(frame: av.VideoFrame, *filters: tuple[str, str], thread_count: int) -> Graph:
    """Link (name, arguments) filters in sequence, for frames with the layout of `frame`."""
    graph = Graph()
    graph.threads = thread_count
    source = graph.add(
        "buffer",
        video_size=f"{frame.width}x{frame.height}",
        pix_fmt=frame.format.name,
        time_base=str(frame.time_base or Fraction(1, 1000)),
        colorspace=str(frame.colorspace),
        range=str(frame.color_range),
    )
    nodes = [graph.add(name, arguments) for name, arguments in filters]
    sink = graph.add("buffersink")
    graph.link_nodes(source, *nodes, sink).configure()
    return graph


def get_frame_layout(frame: av.VideoFrame) -> tuple[int | str, ...]:
    """Return a key of the properties that a filter graph is configured for."""
    return (
        frame.width,
        frame.height,
        frame.format.name,
        frame.colorspace,
        frame.color_range,
        frame.color_trc,
        frame.color_primaries,
    )
