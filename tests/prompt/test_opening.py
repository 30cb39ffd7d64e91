import pytest

from omnipipe.prompt.conversation import TemplateInputs
from omnipipe.prompt.planner import _opened


@pytest.mark.parametrize("thinking", [None, True])
def test_reasoning_that_a_template_opens_stays_open(thinking):
    assert _opened("<think>\n", TemplateInputs((), thinking)) == ("<think>\n", "<think>")


def test_reasoning_that_a_template_opens_is_closed_when_it_is_turned_off():
    assert _opened("<think>\n", TemplateInputs((), False)) == ("<think>\n\n</think>\n\n", "")
