"""An SGLang plugin that lets its LoRA layers run with no GPU.

They ask for pinned memory for a few index tensors, which torch gives only beside an accelerator.
Here they get ordinary memory. Nothing that they compute changes.
"""


def plug_in():
    import torch

    if torch.cuda.is_available():
        return
    from sglang.srt.lora import layers
    from sglang.srt.lora.backend import torch_backend

    class Unpinned:
        def __getattr__(self, name):
            return getattr(torch, name)

        def tensor(self, *arguments, pin_memory=False, **options):
            return torch.tensor(*arguments, **options)

        def zeros(self, *arguments, pin_memory=False, **options):
            return torch.zeros(*arguments, **options)

    layers.torch = torch_backend.torch = Unpinned()
    torch.Tensor.pin_memory = lambda tensor: tensor
