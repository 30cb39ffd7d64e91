import pytest

from omnipipe.models.common.syntax.qwen import QwenSyntax
from omnipipe.prompt.conversation import TemplateInputs

opened = QwenSyntax().open_answer


@pytest.mark.parametrize("thinking", [None, True])
def test_reasoning_that_a_template_opens_stays_open(thinking):
    assert opened("<think>\n", TemplateInputs((), thinking)) == ("<think>\n", "<think>")


def test_reasoning_that_a_template_opens_is_closed_when_it_is_turned_off():
    assert opened("<think>\n", TemplateInputs((), False)) == ("<think>\n\n</think>\n\n", "")
