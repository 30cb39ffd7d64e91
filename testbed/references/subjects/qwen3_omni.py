from testbed import samples
from testbed.references.chats import Chat, File, footage, photo
from testbed.references.qwen3_omni_oracle import MARKUP, Oracle
from testbed.references.subject import Subject


def noise(seconds, seed=0):
    return File("audio", samples.noise(seconds, seed))


def film(seconds, sound_seconds=0, size=(160, 96)):
    faces = (samples.clock_face(n / 10, n, size) for n in range(round(seconds * 10)))
    sounds = [(0.0, samples.noise_samples(sound_seconds, 7, 48000))] if sound_seconds else []
    return File("video", samples.video(faces, fps=10, sounds=sounds), natural=False)


CHATS = {
    "two images and a video across turns": lambda: Chat(
        ("Look: ", photo("coffee", (200, 130)), "What is this?"),
        ("A cup.",),
        (footage(2.0), "And these?", photo("rocket", (90, 250))),
    ),
    "0.1 s of audio": lambda: Chat((noise(0.1), "What is this?")),
    "11 s of audio": lambda: Chat((noise(11), "What is this?")),
    "45 s of audio": lambda: Chat((noise(45), "What is this?")),
    "a video with its sound": lambda: Chat((film(3, 3), "What happens?")),
    "a video whose sound outlasts it": lambda: Chat((film(1, 4), "What happens?")),
    "a video wider than its sound is long": lambda: Chat((film(0.5, 0.5), "What happens?")),
    "audio, a video with sound and a silent video": lambda: Chat(
        (noise(2.3), film(2.7, 2.7), "and", film(2.2, size=(96, 160)), "What happens?")
    ),
    "fractional positions": lambda: Chat((film(4.3), "What happens?"), video_fps=1.4),
    "fractional positions with sound": lambda: Chat((film(4.3, 4.3), "Why?"), video_fps=1.4),
    "more pictures than rows of sound": lambda: Chat(
        (File("video", samples.clock_video(0.2, 60, sound=True), natural=False), "Why?"),
        video_fps=60,
    ),
}

SUBJECTS = [Subject("qwen3_omni", Oracle, chats=CHATS)]


def reference(folder):
    from transformers import AutoProcessor

    processor = AutoProcessor.from_pretrained(folder)
    return lambda image: processor(text=MARKUP["image"], images=[image], return_tensors="pt")
