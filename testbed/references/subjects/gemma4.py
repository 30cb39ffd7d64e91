import io
from functools import partial

import numpy as np
from PIL import Image

from testbed import samples
from testbed.references import chats
from testbed.references.chats import Chat, File, footage, photo
from testbed.references.oracle import Reading, Transformers, frames_of
from testbed.references.subject import Subject

BUDGETS = {"low": 70, "auto": 280, "high": 1120}
CLIP_TOKENS = 750
PICTURES = {
    "image": ("pixel_values", "image_position_ids"),
    "video": ("pixel_values_videos", "video_position_ids", "num_frames_per_video"),
}


class Oracle(Transformers):
    """It chooses a video's frames itself. It would cut a sound at 30 s, so it gets the clips."""

    def read(self, chat, plan):
        inputs, pairs = self.process(chat, plan), []
        for kind, (patches, places, *_) in PICTURES.items():
            files = zip(chat.files, chat.pixels(plan), strict=True)
            if ours := [tile for file, tiles in files if file.kind == kind for tile in tiles]:
                theirs = map(_exchanged, inputs[patches], inputs[places], ours)
                pairs += zip(ours, theirs, strict=True)
        return Reading(inputs["input_ids"][0].tolist(), partial(self.logprobs, inputs), pairs)

    def process(self, chat, plan):
        images, videos, metadata, sounds, parts = [], [], [], [], []
        for file, targets in zip(chat.files, chat.targets(plan), strict=True):
            parts.append([{"type": kind} for kind in targets])
            if "image" in targets:
                images.append(Image.open(io.BytesIO(file.content)))
            if "video" in targets:
                frames, fps = frames_of(file)
                videos.append(frames)
                metadata.append({"total_num_frames": len(frames), "fps": fps})
            if "audio" in targets:
                sounds.append(chats.sound(file, targets["audio"]))
        given = {"text": [self.text(chat, iter(parts))], "add_special_tokens": False}
        if images:
            (detail,) = {file.detail for file in chat.files if file.kind == "image"}
            given |= {"images": [images], "images_kwargs": {"max_soft_tokens": BUDGETS[detail]}}
        if videos:  # it refuses a video that has fewer frames than it wants
            (count,) = {min(len(frames), 32) for frames in videos}
            given["videos"] = [videos]
            given["videos_kwargs"] = {"video_metadata": metadata, "num_frames": count}
        if sounds:
            given |= {"audio": sounds, "audio_kwargs": {"truncation": False}}
        inputs = dict(self.processor(**given, return_tensors="pt"))
        return self._in_clips(inputs) if sounds else inputs

    def _in_clips(self, inputs):
        import torch

        tokenizer, sound = self.processor.tokenizer, self.processor.audio_token_id
        seam = tokenizer.convert_tokens_to_ids(["<audio|>", "<|audio>"])
        ids, heard = [], 0
        for token in inputs["input_ids"][0].tolist():
            if token == sound and heard and not heard % CLIP_TOKENS:
                ids += seam
            heard = heard + 1 if token == sound else 0
            ids.append(token)
        frames = CLIP_TOKENS * (1 if self.model.config.model_type == "gemma4_unified" else 4)
        wholes = zip(inputs["input_features"], inputs["input_features_mask"], strict=True)
        clips = [clip for features, real in wholes for clip in features[real].split(frames)]
        padded = partial(torch.nn.utils.rnn.pad_sequence, batch_first=True)
        return inputs | {
            "input_ids": torch.tensor([ids]),
            "mm_token_type_ids": torch.tensor(self.processor.create_mm_token_type_ids([ids])),
            "input_features": padded(clips),
            "input_features_mask": padded([torch.ones(len(clip), dtype=bool) for clip in clips]),
        }

    def logprobs(self, inputs, token_ids):
        """With the masks of `generate`. The unified model's `forward` would make others."""
        import torch

        more = torch.tensor([token_ids[:-1]], dtype=torch.long)
        ids = torch.cat([inputs["input_ids"], more], 1)
        types = torch.cat([inputs["mm_token_type_ids"], torch.zeros_like(more)], 1)
        masks = self.model.create_masks_for_generate(
            self.model.config, torch.empty(*ids.shape, 0), None, None, None, types
        )
        given = inputs | {"input_ids": ids, "mm_token_type_ids": types, "attention_mask": masks}
        with torch.no_grad():
            # As in `generate` too, pictures are encoded first. `forward` fails to encode a video.
            encoded = given["mm_encoder_outputs"] = {}
            for kind, names in PICTURES.items():
                if names[0] in given:
                    encode = getattr(self.model.model, f"get_{kind}_features")
                    encoded[kind] = encode(*map(given.pop, names), return_dict=True)
            return chats.table(self.model(**given).logits[0, -len(token_ids) :], token_ids)


def _exchanged(patches, places, ours):
    """Put our picture into the reference's patches, and return the one that was there."""
    import torch

    (across, down), side = (places.amax(0) + 1).tolist(), round((patches.shape[1] / 3) ** 0.5)
    held = patches[: across * down].view(down, across, side, side, 3).transpose(1, 2)
    theirs = held.reshape(down * side, across * side, 3).numpy() * 255
    assert ours.shape == theirs.shape
    held.copy_(torch.tensor(np.ascontiguousarray(ours)).view(held.shape) / 255)
    return theirs


def noise(seconds, seed=0):
    return File("audio", samples.noise(seconds, seed))


def film_with_sound():
    scene = np.asarray(samples.picture("cat", (160, 96)))
    sounds = [(0.0, samples.noise_samples(1, 7, 48000))]
    return File("video", samples.video([scene] * 3, fps=10, sounds=sounds))


SEEN = {"a video": lambda: Chat(("Watch. ", footage(2.0, fps=2), "What happens?"))}
HEARD = {
    "two sounds around a video with sound": lambda: Chat(
        (noise(0.1), film_with_sound(), "and", noise(2.3, 1), "What happens?")
    ),
    "32 s of audio": lambda: Chat((noise(32), "What is this?")),
}
SIZES = {
    "more frames than it takes": lambda: Chat((footage(4.3, size=(128, 192)), "What happens?")),
    "low detail": lambda: Chat((photo("cat", detail="low"), "What is this?")),
    "high detail": lambda: Chat((photo("cat", detail="high"), "What is this?")),
}
WHOLE_IMAGES = {"chunked": ("transformers",), "prefix_cache": False, "chunk": 150}
SMALL_POOLS = {"sglang": ("--max-total-tokens=4096",)}
"""They fill several times over, so a token's slots in the two pools come to differ."""

SUBJECTS = [
    Subject("gemma4", Oracle, chats=SEEN | HEARD | SIZES, chunk=150, engine_args=SMALL_POOLS),
    Subject("gemma4_moe", Oracle, chats=SEEN, **WHOLE_IMAGES),
    Subject("gemma4_unified", Oracle, chats=SEEN | HEARD, **WHOLE_IMAGES),
]
