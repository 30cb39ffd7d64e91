"""The tiny Qwen3-Omni with every token sent to all of its thinker's experts.

A router's choice is a step function. Where two experts nearly tie, rounding picks the other one,
and that token's outputs jump by ten times the rounding error. With no choice to make, a test of a
rounding kernel can have a tolerance that is both tight and certain.
"""

import json
import shutil
from unittest import mock

from testbed import tiny
from tests.thinker.oracle import Oracle
from tests.thinker.process import ThinkerProcess
from tests.thinker.speech_oracle import SpeechOracle


class AllExperts:
    def __init__(self, folder):
        self._folder = shutil.copytree(tiny.checkpoint("qwen3_omni"), folder / "qwen3_omni")
        config = json.loads((self._folder / "config.json").read_text())
        text = config["thinker_config"]["text_config"]
        text["num_experts_per_tok"] = text["num_experts"]
        (self._folder / "config.json").write_text(json.dumps(config))
        with self._in_place_of_tiny():
            self.oracle, self.speech_oracle = Oracle(), SpeechOracle()

    def thinker(self, *arguments, **options):
        with self._in_place_of_tiny():
            return ThinkerProcess(*arguments, **options)

    def _in_place_of_tiny(self):
        return mock.patch.object(tiny, "checkpoint", return_value=self._folder)
