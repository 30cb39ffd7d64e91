"""One FFmpeg filter applied to one frame."""

import av
from av.filter import Graph


def filtered(frame: av.VideoFrame, name: str, argument: str = "") -> av.VideoFrame:
    graph = Graph()
    graph.threads = 1
    form = f"video_size={frame.width}x{frame.height}:pix_fmt={frame.format.name}:time_base=1"
    colours = f"colorspace={frame.colorspace}:range={frame.color_range}"
    graph.link_nodes(
        graph.add("buffer", f"{form}:{colours}"), graph.add(name, argument), graph.add("buffersink")
    ).configure()
    graph.vpush(frame)
    return graph.vpull()
