import pytest
import torch

from omnipipe.models.common.patches.config import PatchProcessorConfig
from omnipipe.models.common.patches.encoders import PatchProjection, centred

HALVES = PatchProcessorConfig((0.5, 0.5, 0.5), (0.5, 0.5, 0.5))
UNEVEN = PatchProcessorConfig((0.48, 0.46, 0.41), (0.27, 0.26, 0.28))


@pytest.mark.parametrize("shades", [(0, 256), (0, 16), (112, 144), (240, 256)])
@pytest.mark.parametrize("frames", [1, 2])
@pytest.mark.parametrize("processor", [HALVES, UNEVEN])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@torch.inference_mode()
def test_pixels_project_like_normalised_ones_up_to_rounding(dtype, processor, frames, shades):
    torch.manual_seed(0)
    convolution = torch.nn.Conv3d(3, 64, (2, 16, 16)).to(dtype)
    pixels = torch.randint(*shades, (64, frames, 16, 16, 3), dtype=torch.uint8)
    mean, std = torch.tensor([processor.image_mean, processor.image_std], dtype=torch.float64)
    normalised = (pixels.double() / 255 - mean) / std
    flat = normalised.expand(-1, 2, -1, -1, -1).movedim(-1, 1).flatten(1)
    weight, bias = convolution.weight.flatten(1), convolution.bias
    exact = torch.nn.functional.linear(flat, weight.double(), bias.double())

    usual = torch.nn.functional.linear(flat.to(dtype), weight, bias)
    ours = PatchProjection(convolution, processor)(centred(pixels).flatten(1).to(dtype))
    # The scaled weights and the shifted bias are each rounded once more.
    assert (ours - exact).norm() < 3 * (usual - exact).norm()
