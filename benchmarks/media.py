"""CPU time and peak memory from a file's bytes to a model's input, beside the usual way.

The reference is qwen-omni-utils (with decord) and transformers' Qwen3-Omni processor. It decides
the sizes and frames, and omnipipe is asked for the same ones. Run `python -m benchmarks.media`.
"""

import argparse
import os
import statistics
import time
from functools import cache

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import av
import numpy as np
from PIL import Image

from benchmarks.media_inputs import path_of
from omnipipe.media import reading
from omnipipe.media.targets import AudioTarget, ImageTarget, VideoTarget
from omnipipe.protocol.settings import MediaLimits
from omnipipe.protocol.units import MiB
from tests.media.memory import in_new_process, usage_of

LIMITS = MediaLimits()
PATCH = 16
CASES = (
    ("1.2 MP JPEG", "1.2mp.jpg", "image"),
    ("12 MP JPEG", "12mp.jpg", "image"),
    ("30 s of 720p30 H.264", "30s.mp4", "video"),
    ("60 s stereo MP3", "60s.mp3", "audio"),
)


@cache
def reference_parts():
    """Imported late, so that a process which measures omnipipe's memory has no torch in it."""
    from qwen_omni_utils import process_mm_info
    from transformers import AutoProcessor

    from tests.tiny import checkpoint

    return process_mm_info, AutoProcessor.from_pretrained(checkpoint("qwen3_omni"))


def reference(path, kind):
    """The processor's output, and the pixels that it was given."""
    read, processor = reference_parts()
    turns = [{"role": "user", "content": [{"type": kind, kind: str(path)}]}]
    audio, images, videos = read(turns, use_audio_in_video=False, image_patch_size=PATCH)
    text = getattr(processor, f"{kind}_token")
    inputs = processor(text=text, audio=audio, images=images, videos=videos, return_tensors="pt")
    return inputs, (audio or images or videos)[0]


def like_the_reference(path, kind):
    """Our target for what the reference makes, its result in our layout, and its size in bytes."""
    inputs, given = reference(path, kind)
    if kind == "audio":
        features = inputs["input_features"][0].numpy().T
        return AudioTarget(16000, len(given), features.shape[1]), features, features.nbytes
    _, rows, columns = inputs[f"{kind}_grid_thw"][0].tolist()
    size = (columns * PATCH, rows * PATCH)
    if kind == "image":
        return ImageTarget(*size), np.asarray(given)[None], inputs["pixel_values"].nbytes
    found = reading.probe(path, kind, LIMITS)
    times = np.linspace(0, found.frames - 1, len(given)).round() * found.seconds / found.frames
    pixels = given.permute(0, 2, 3, 1).byte().numpy()
    return VideoTarget(*size, tuple(times.tolist())), pixels, inputs["pixel_values_videos"].nbytes


def ours(source, kind, target):
    reading.probe(source, kind, LIMITS)
    for _ in reading.decode(source, target, LIMITS):
        pass


def bare_decoding(path, kind):
    """Every pixel or sample decoded and dropped: Pillow for an image, and otherwise FFmpeg."""
    if kind == "image":
        Image.open(path).load()
        return
    with av.open(path) as container:
        container.streams[0].thread_count = 1
        for _ in container.decode(container.streams[0]):
            pass


def cpu_seconds(work):
    start = time.process_time()
    work()
    return time.process_time() - start


def spread(values, unit="", digits=3):
    middle, low, high = (
        np.format_float_positional(value, digits, fractional=False, trim="-")
        for value in (statistics.median(values), min(values), max(values))
    )
    return f"{middle}{unit} ({low} to {high})"


def agreement(ours, theirs):
    if ours.dtype == np.float32:
        return f"within {np.abs(ours - theirs).max():.0e}"
    pairs = zip(ours, theirs, strict=True)
    worst = max(np.mean(np.square(a.astype(np.float32) - b)) for a, b in pairs)
    return f"{10 * np.log10(255**2 / worst):.1f} dB"


def compare(title, name, kind, rounds):
    """One row of the table of times and one of the table of results."""
    path = path_of(name)
    content = path.read_bytes()
    target, theirs, their_bytes = like_the_reference(path, kind)
    data = np.concatenate(list(reading.decode(content, target, LIMITS)))
    sides = (
        lambda: reference(path, kind),
        lambda: ours(content, kind, target),
        lambda: bare_decoding(path, kind),
    )
    rounds *= 1 if kind == "video" else 3
    usual, omnipipe, bare = np.array([list(map(cpu_seconds, sides)) for _ in range(rounds)]).T
    times = [spread(1000 * side, " ms") for side in (usual, omnipipe, bare)]
    ratios = [spread(usual / omnipipe, "x", 2), spread(omnipipe / bare, "x")]
    sizes = [f"{count / 1e6:.1f} MB" for count in (len(content), their_bytes, data.nbytes)]
    shape = " x ".join(map(str, target.shape))
    return [title, *times, *ratios], [title, *sizes, shape, agreement(data, theirs)], target


def our_usage(path, target):
    return usage_of(lambda: ours(path, "video", target))


def reference_usage(path):
    reference_parts()
    return usage_of(lambda: reference(path, "video"))


def memory_rows(target):
    clip = path_of("30s.mp4")
    usages = {
        "reference, 30 s": in_new_process(reference_usage, clip),
        "omnipipe, 30 s": in_new_process(our_usage, clip, target),
    }
    for minutes in (2, 20):
        times = np.linspace(0, 60 * minutes, len(target.times), endpoint=False)
        sparse = VideoTarget(target.width, target.height, tuple(times.tolist()))
        path = path_of(f"{minutes}min.mp4")
        usages[f"omnipipe, {minutes} min"] = in_new_process(our_usage, path, sparse)
    usual, half_minute, short, long = (usage.peak for usage in usages.values())
    notes = ["", f"1/{usual / half_minute:.0f} of the reference", "", f"{long / short:.2f}x 2 min"]
    return [
        [title, f"{usage.idle / MiB:.0f} MiB", f"{usage.peak / MiB:.0f} MiB", note]
        for (title, usage), note in zip(usages.items(), notes, strict=True)
    ]


def print_table(heads, rows):
    for cells in (heads, ["---"] * len(heads), *rows):
        print("|", " | ".join(cells), "|")
    print(flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5, help="for video; thrice that for the rest")
    parser.add_argument("--only", choices=("image", "video", "audio"))
    options = parser.parse_args()
    # On one core, no library is charged for threads that spin while they wait.
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})

    cases = [case for case in CASES if options.only in (None, case[2])]
    times, results, targets = zip(*(compare(*case, options.rounds) for case in cases), strict=True)
    heads = ["reference", "omnipipe", "bare decoding", "reference / omnipipe", "omnipipe / bare"]
    print_table(["CPU time", *heads], times)
    print_table(["result", "file", "reference", "omnipipe", "shape", "agreement"], results)
    for target in targets:
        if isinstance(target, VideoTarget):
            title = f"memory, {len(target.times)} frames"
            print_table([title, "idle", "peak", "ratio of peaks"], memory_rows(target))


if __name__ == "__main__":
    main()
