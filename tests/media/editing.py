"""What recorders, editors and bad disks do to a file."""

import io
import struct

import av


def remuxed(sources, container, change=lambda packet: packet, options=None):
    """The packets of `sources` in another container. `change` may alter one, or give None."""
    file = io.BytesIO()
    with av.open(file, "w", container, container_options=options) as output:
        tracks = []
        for source in sources:
            with av.open(io.BytesIO(source)) as original:
                tracks = tracks or [output.add_stream_from_template(s) for s in original.streams]
                for packet in original.demux():
                    index = packet.stream_index
                    if packet.size and (packet := change(packet)) is not None:
                        packet.stream = tracks[index]
                        output.mux(packet)
    return file.getvalue()


def wiped(source, begin, end):
    """With rubbish for the first track's packets from `begin` to `end` seconds."""
    content = bytearray(source)
    with av.open(io.BytesIO(source)) as container:
        for packet in container.demux(container.streams[0]):
            if packet.size and begin <= packet.pts * packet.time_base < end:
                at = source.index(bytes(packet), packet.pos)
                content[at : at + packet.size] = b"\xff" * packet.size
    return bytes(content)


def with_matroska_duration(source, seconds):
    at = source.index(b"\x44\x89\x88") + 3
    return source[:at] + struct.pack(">d", 1000 * seconds) + source[at + 8 :]


def with_mp4_durations_times(source, factor):
    """With the durations in the movie's, the track's and the medium's headers scaled."""
    content = bytearray(source)
    for box, field in ((b"mvhd", 20), (b"tkhd", 24), (b"mdhd", 20)):
        at = source.rindex(box) + field
        struct.pack_into(">I", content, at, int(struct.unpack_from(">I", source, at)[0] * factor))
    return bytes(content)
