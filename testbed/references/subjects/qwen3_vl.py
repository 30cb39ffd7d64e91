from testbed import samples
from testbed.references.chats import Chat, File, footage, photo
from testbed.references.oracle import Transformers
from testbed.references.subject import Subject

GRIDS = {"pixel_values": "image_grid_thw", "pixel_values_videos": "video_grid_thw"}


class Oracle(Transformers):
    video = "whole"

    def arguments(self, chat):
        return {"cap_pixels_per_frame": True, "fps": chat.options.get("video_fps", 2)}

    def positions(self, inputs):
        given = {name: inputs[name] for name in inputs if name not in GRIDS}
        return self.model.model.get_rope_index(**given)[0][:, 0].numpy()

    def exchange(self, inputs, name, files):
        grids = inputs[GRIDS[name]]
        theirs = inputs[name].split(grids.prod(1).tolist())
        if name == "pixel_values":
            ours = self.processor.image_processor([each for (each,) in files], do_resize=False)
        else:
            as_they_are = {"do_resize": False, "do_sample_frames": False}
            ours = self.processor.video_processor(files, **as_they_are, cap_pixels_per_frame=True)
        ours = ours.convert_to_tensors("pt")
        assert ours[GRIDS[name]].equal(grids)
        inputs[name] = ours[name]
        return [
            frame
            for patches, grid, shown in zip(theirs, grids.tolist(), files, strict=True)
            for frame in _frames(patches, *grid)[: len(shown)]
        ]


def _frames(patches, pairs, down, across):
    cut = patches.reshape(pairs, down // 2, across // 2, 2, 2, 3, 2, 16, 16)
    whole = cut.permute(0, 6, 1, 3, 7, 2, 4, 8, 5).reshape(-1, 16 * down, 16 * across, 3)
    return (whole.numpy() + 1) * 127.5


CHATS = {
    "an odd number of frames": lambda: Chat((footage(2.7), "What happens?")),
    "a video at a given rate": lambda: Chat((footage(4.3, size=(128, 192)), "?"), video_fps=1.4),
    "videos and images across turns": lambda: Chat(
        (footage(1.0), photo("coffee", (200, 130)), "What is this?"),
        ("A cup.",),
        ("And ", File("video", samples.footage(3.0, 30, (192, 128), "rocket")), photo("cat")),
    ),
}

SUBJECTS = [
    Subject("qwen3_vl", Oracle, chats=CHATS),
    Subject("qwen3_vl_moe", Oracle),
    Subject("qwen3_vl_resaved", Oracle),
]
