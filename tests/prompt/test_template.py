import pytest

from omnipipe.media.probes import AudioProbe, ImageProbe
from omnipipe.models.registry import planner_for
from omnipipe.prompt.conversation import Turn
from omnipipe.protocol.errors import RequestError, StartError
from testbed import tiny
from testbed.planning import ask, at, attach, film, planner, text_of

IMAGE = attach(ImageProbe(64, 64))
ECHO = "[{{ messages[0].content[0].text }}]"


@pytest.fixture
def bare(copy_of):
    copy = copy_of("qwen3_omni")
    (copy.folder / "chat_template.json").unlink()
    return copy


def with_template(copy, source):
    (copy.folder / "chat_template.jinja").write_text(source)
    return planner_for(at(copy.folder))


@pytest.mark.parametrize("held", [ECHO, [{"name": "default", "template": ECHO}]])
def test_a_template_is_found_in_the_tokenizers_config(bare, held):
    bare.edit("tokenizer_config.json", lambda config: config.update(chat_template=held))
    planning = planner_for(at(bare.folder))
    assert text_of(planning, ask(planning, "hi")) == "[hi]"


def test_a_jinja_file_wins_over_the_json_one(copy_of):
    planning = with_template(copy_of("qwen3_omni"), ECHO)
    assert text_of(planning, ask(planning, "hi")) == "[hi]"


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_without_a_template_the_familys_own_gives_the_same_prompt(copy_of, family, caplog):
    folder = copy_of(family).folder
    (folder / "chat_template.json").unlink()
    sound = (attach(AudioProbe(1)),) if family == "qwen3_omni" else ()
    turns = [
        Turn("system", ("Be brief.\n",)),
        Turn("user", (IMAGE, " What is this?", *sound)),
        Turn("assistant", ()),
        Turn("user", (attach(film(2)), "And this?", IMAGE)),
    ]
    assert planner_for(at(folder)).plan(turns, 1, 1) == planner(family).plan(turns, 1, 1)
    assert "has no chat template" in caplog.text


def test_templates_have_what_transformers_gives_them(bare):
    planning = with_template(
        bare,
        "{% for turn in messages %}\n  {% generation %}{{ turn.content[0] | tojson }}"
        "{% endgeneration %}{% break %}{% endfor %}{{ eos_token }}",
    )
    assert text_of(planning, ask(planning, "é<")) == '{"type": "text", "text": "é<"}<|im_end|>'


def test_a_template_sees_the_markup_that_is_not_a_control_token(bare):
    planning = with_template(bare, "{{ messages[0].content[0].text.split('</think>')[-1] }}")
    assert text_of(planning, ask(planning, "<think>Hmm.</think>Yes.")) == "Yes."


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("{{ raise_exception('Roles must alternate') }}", "Roles must alternate"),
        ("{{ messages.__class__.__mro__ }}", "unsafe"),
        ("{{ messages.append(1) }}", "unsafe"),
        ("no media here", "does not keep these media"),
    ],
)
def test_what_a_template_refuses_or_drops_fails_the_request(bare, source, said):
    with pytest.raises(RequestError, match=said):
        ask(with_template(bare, source), IMAGE)


def test_a_template_that_renders_nothing_fails_the_request(bare):
    with pytest.raises(RequestError, match="empty"):
        ask(with_template(bare, "{{ messages[0].content[0].text }}"), "")


def test_a_malformed_template_does_not_start(bare):
    with pytest.raises(StartError, match="chat template"):
        with_template(bare, "{% for %}")


STRICT = """\
{% set system = messages[0].role == 'system' %}
{% if system %}({{ SYSTEM }}){% endif %}
{% for turn in (messages[1:] if system else messages) %}
{% if turn.role != loop.cycle('user', 'assistant') %}{{ raise_exception('Alternate') }}{% endif %}
[{% for part in turn.content %}{{ part.text | trim }}{% endfor %}]{% endfor %}"""


@pytest.mark.parametrize(
    ("system", "said", "text"),
    [
        (True, "user:a user:b assistant:c assistant:d user:e", "[a\n\nb][c\n\nd][e]"),
        (True, "system:a+b system:c user:d", "(a\nb\n\nc)[d]"),
        (True, "system:a assistant:b user:c system:d", "(a)[][b][c\n\nd]"),
        (False, "system:a user:b", "[a\n\nb]"),
    ],
)
def test_a_template_that_wants_alternating_roles_gets_all_that_was_said(bare, system, said, text):
    reading = "messages[0].content[0].text" if system else "raise_exception('No system')"
    planning = with_template(bare, STRICT.replace("SYSTEM", reading))
    turns = [turn.split(":") for turn in said.split()]
    plan = planning.plan([Turn(role, tuple(parts.split("+"))) for role, parts in turns], 1, 1)
    assert text_of(planning, plan) == text


def test_a_template_that_reads_one_part_of_an_answer_gets_all_of_them(bare):
    source = "{% for turn in messages %}[{{ turn.content[0].text }}]{% endfor %}"
    planning = with_template(bare, source)
    turns = [Turn("user", ("a",)), Turn("assistant", ("b", "c")), Turn("user", ("d",))]
    assert text_of(planning, planning.plan(turns, 1, 1)) == "[a][b\nc][d]"


def test_a_template_that_wants_the_system_turn_as_a_string_gets_its_parts_joined(bare):
    source = (
        "{% for turn in messages %}[{{ turn.content | trim"
        " if turn.role == 'system' or turn.content is string"
        " else turn.content | map(attribute='text') | join }}]{% endfor %}"
    )
    planning = with_template(bare, source)
    turns = [Turn("system", ("a", "b")), Turn("user", ("c", "d"))]
    assert text_of(planning, planning.plan(turns, 1, 1)) == "[a\nb][cd]"
