"""Images and video read in a Qwen3.5 prompt as they do in Qwen3-VL's."""

from omnipipe.models.qwen3_5.syntax import Qwen35Syntax
from omnipipe.models.qwen3_vl.processor import Qwen3VLProcessor
from omnipipe.prompt.capabilities import Capabilities


class Qwen35Processor(Qwen3VLProcessor):
    capabilities = Capabilities(syntax=Qwen35Syntax(), reasons=True)
