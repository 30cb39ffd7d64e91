from functools import partial

from testbed.references.chats import Chat, footage, photo
from testbed.references.oracle import Reading, Transformers
from testbed.references.subject import Subject


class FramesAsImages(Transformers):
    video = "as images"


class UntiledFrames(FramesAsImages):
    """LLaVA-NeXT's processor tiles every picture. Of a frame, this keeps the view of the whole."""

    def read(self, chat, plan):
        import torch

        if all(file.kind == "image" for file in chat.files):
            return super().read(chat, plan)
        inputs, (frames,) = self.process(chat, plan), chat.pixels(plan)
        wholes = {"pixel_values": inputs["pixel_values"][:, :1].clone()}
        pairs = list(zip(frames, self.exchange(wholes, "pixel_values", [frames]), strict=True))
        inputs["pixel_values"][:, :1] = wholes["pixel_values"]
        with torch.no_grad():
            seen = self.model.get_image_features(inputs["pixel_values"], inputs["image_sizes"])
        # The last row is the newline.
        count = self.model.config.image_seq_length
        seen.pooler_output = [torch.cat([rows[:count], rows[-1:]]) for rows in seen.pooler_output]
        text = self.text(chat, iter([self.frame_parts(frames)]))
        text = text.replace("<image>", "<image>" * (count + 1))
        ids = self.processor.tokenizer(text, return_tensors="pt")["input_ids"]
        given = {"input_ids": ids, "mm_encoder_outputs": {"image": seen}}
        return Reading(ids[0].tolist(), partial(self.logprobs, given), pairs)


MIXED = {"an image and a video": lambda: Chat((photo("cat", (200, 130)), footage(1.0), "Alike?"))}
# Its lines have to be scaled down.
LARGE = {"a large image": lambda: Chat((photo("motorcycle", (1540, 1160)), "What is this?"))}

# Shorter than a tile's rows. An image has thousands, and on a CPU each chunk costs as much as all.
Llava = partial(Subject, chunk=500)

SUBJECTS = [
    Llava("llava", FramesAsImages),
    Llava("llava_next", UntiledFrames),
    Llava("llava_next_qwen", UntiledFrames),
    Llava("llava_next_video", chats=MIXED),
    Llava("llava_onevision", chats=MIXED | LARGE),
]
