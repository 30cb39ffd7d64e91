"""A family can bring a syntax of its own for tool calls, with no change to shared code."""

import json
import re
from dataclasses import replace
from pathlib import Path

import omnipipe
from omnipipe.models.qwen3_omni.processor import Qwen3OmniProcessor
from omnipipe.models.registry import planner_for
from omnipipe.preprocessor.output.detokenizer import Detokenizer, TokenBytes
from omnipipe.prompt.capabilities import Capabilities
from omnipipe.prompt.conversation import Turn
from omnipipe.prompt.syntax import PlainText, ToolCallDelta
from omnipipe.protocol.exchange import End, Tokens
from omnipipe.protocol.prompt import Regex
from testbed.planning import at, text_of
from tests.preprocessor.api.test_constraints import ABLE, TOOL, parsed

TEMPLATE = """\
{{ tools | default([]) | tojson }}
{% for turn in messages %}{{ turn.content if turn.content is string else turn.content[0].text }}
{% for call in turn.tool_calls | default([]) %}CALL {{ call.function.name }}{% endfor %}
{% endfor %}"""


class Shouted(PlainText):
    """A call is `CALL name`, with no arguments and no JSON."""

    def __init__(self, opening=""):
        self._text = opening

    def add(self, parsed, text, last=False):
        self._text += text
        if last:
            parsed.calls.append(ToolCallDelta(0, self._text.removeprefix("CALL "), "{}"))

    def parser(self, reasoning, calls, opening="", tools=()):
        return Shouted(opening)

    def open_answer(self, prompt_end, inputs):
        return prompt_end + "CALL ", "CALL "

    def template_arguments(self, call):
        return call.arguments

    def spelling(self, call):
        return f"CALL {call.name}"

    def forced_call(self, tools):
        return Regex("|".join(tools))


def test_a_second_syntax_is_prompted_constrained_and_parsed(copy_of, monkeypatch):
    capabilities = Capabilities(syntax=Shouted())
    monkeypatch.setattr(Qwen3OmniProcessor, "capabilities", capabilities)
    folder = copy_of("qwen3_omni").folder
    assert not planner_for(at(folder)).takes_tools
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    planning = planner_for(at(folder))
    assert planning.takes_tools

    request = parsed(replace(ABLE, capabilities=capabilities), tools=[TOOL], tool_choice="required")
    assert (request.sampling.grammar, request.sampling.json_schema) == (Regex("f"), None)
    plan = planning.plan([Turn("user", ("Hi",))], 1, 1, request.template_inputs)
    assert text_of(planning, plan) == json.dumps([TOOL]) + "\nHi\nCALL "

    parser = capabilities.syntax.parser(False, "one", plan.opening)
    detokenizer = Detokenizer(TokenBytes(planning.tokenizer), (), (), parser=parser)
    detokenizer.write(Tokens(planning.tokenizer.encode("f").ids))
    assert detokenizer.write(End("stop")).calls == [(0, "f", "{}")]


def test_shared_code_holds_none_of_qwens_marks():
    root = Path(omnipipe.__file__).parent
    files = [file for name in ("prompt", "preprocessor") for file in (root / name).rglob("*.py")]
    assert files
    assert [file for file in files if re.search("</?(think|tool_call)>", file.read_text())] == []
