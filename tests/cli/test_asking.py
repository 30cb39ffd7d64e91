"""`ask` and `batch`: what they send, and what they do with the answers."""

import json
import signal
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from omnipipe.cli.ask import stream
from omnipipe.cli.client import ChatClient
from omnipipe.cli.main import app
from omnipipe.cli.question import Question, text_and_sources
from omnipipe.protocol.errors import RequestError
from testbed import samples
from testbed.planning import planner
from testbed.samples import documents
from testbed.stack import Tier, eventually
from tests.preprocessor.asking import answered, part


def omnipipe(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


@pytest.fixture(autouse=True)
def in_a_folder_of_media(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "cat.jpg").write_bytes(samples.encoded(samples.quartered(), "JPEG"))
    (tmp_path / "my tone").write_bytes(samples.tone(3))


@pytest.fixture(scope="module")
def server(tiny_omni, omni_thinker):
    flags = ("--default-max-tokens=24", "--context-length=160", "--max-queue-requests=4")
    with Tier("preprocessor", tiny_omni, f"--thinkers={omni_thinker.address}", *flags) as tier:
        yield tier


def answer_to(server, *content, system=(), **fields):
    messages = [*system, {"role": "user", "content": list(content)}]
    body = {"messages": messages, "temperature": 0, "max_tokens": 6} | fields
    return answered(server.http.post("/v1/chat/completions", json=body))


def batch(server, *arguments):
    return omnipipe("batch", *arguments, "-o", "out.jsonl", "--url", server.url, "--max-tokens=6")


def results(folder):
    lines = [json.loads(line) for line in (folder / "out.jsonl").read_bytes().splitlines()]
    assert len(lines) == len({line["id"] for line in lines})
    return {line["id"]: line for line in lines}


def requests_of(server):
    return server.metrics()("omnipipe_requests_received_total")


@pytest.mark.parametrize(
    ("arguments", "text", "sources"),
    [
        (["cat.jpg"], "", ["cat.jpg"]),
        (["my tone#t=1,2", "What?"], "What?", ["my tone#t=1,2"]),
        (["What?", "cat.jpg", "https://a.example/b"], "What?", ["cat.jpg", "https://a.example/b"]),
        (["https://a.example/b"], "", ["https://a.example/b"]),
        (["cta.jpg"], "", ["cta.jpg"]),
        (["What is in cat.jpg"], "What is in cat.jpg", []),
        (["https://a.example is what?"], "https://a.example is what?", []),
        (["Why?" * 2000], "Why?" * 2000, []),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_path_or_a_url_is_never_the_question(arguments, text, sources):
    assert text_and_sources(arguments) == (text, sources)


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["cta.jpg"], "cta.jpg: there is no such file"),
        (["What?", "absent"], "absent: there is no such file"),
        (["What?", "."], "omnipipe batch"),
        (["What?", "my tone", "--start=soon"], "--start"),
    ],
)
def test_a_wrong_argument_is_named_before_anything_is_sent(arguments, complaint):
    result = omnipipe("ask", *arguments)
    assert result.exit_code == 2
    assert complaint in result.stderr


def test_a_time_range_goes_only_to_what_has_time():
    sources = [
        "cat.jpg",
        "my tone",
        "my tone#t=2",
        "https://a.example/b",
        "https://a.example/c.pdf",
    ]
    (message,) = Question("", sources, time_range="#t=1,2").body()["messages"]
    urls = [next(iter(each[each["type"]].values())) for each in message["content"]]
    assert [url.partition("#")[2] for url in urls] == ["", "t=1,2", "t=2", "t=1,2", ""]
    with pytest.raises(RequestError, match="only a video or a sound"):
        Question("", ["cat.jpg#t=1"]).body()


def test_detail_goes_with_a_pdf_and_with_a_url_of_any_name(tmp_path):
    (tmp_path / "a.pdf").write_bytes(documents.pdf())
    (message,) = Question("", ["a.pdf", "https://a.example/b"], detail="low").body()["messages"]
    assert [each["file"]["detail"] for each in message["content"]] == ["low", "low"]


def test_help_answers_to_h_and_groups_the_flags():
    assert "batch" in omnipipe("-h").stdout
    groups = dict(each.split(":\n", 1) for each in omnipipe("serve", "-h").stdout.split("\n\n")[2:])
    assert "--context-length" in groups["Model"]
    assert "--port" in groups["Server"]
    assert "--video-fps" in groups["Media options"]
    assert "--max-media " in groups["Limits"]
    assert "--gpus" in groups["Thinker"]
    assert groups["Options"].split()[:2] == ["-h,", "--help"]


@pytest.mark.slow
def test_ask_sends_the_system_prompt_the_options_and_a_range(server, tmp_path):
    flags = ["--system=Be brief.", "--image-max-pixels=4096", "--start=0:01", "--end=2"]
    result = omnipipe("ask", "cat.jpg", "my tone", *flags, "--max-tokens=6", "--url", server.url)
    sound = part("audio", (tmp_path / "my tone").read_bytes()) | {"audio_start": 1, "audio_end": 2}
    expected = answer_to(
        server,
        part("image", (tmp_path / "cat.jpg").read_bytes()),
        sound,
        system=[{"role": "system", "content": "Be brief."}],
        image_max_pixels=4096,
    )
    assert result.stdout.strip() == expected["choices"][0]["message"]["content"].strip() != ""


@pytest.mark.slow
def test_an_error_about_a_url_names_it_without_its_query(server):
    url = f"{server.url}/cat.jpg"  # loopback, which the server is not allowed to fetch
    result = omnipipe("ask", "What?", f"{url}?secret", "--system=Hi.", "--url", server.url)
    assert str(result.exception).startswith(f"{url}: ")
    assert "--allowed-hosts" in str(result.exception)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "limit"),
    [
        (["Hello?", "--max-tokens=3"], "cut at --max-tokens"),
        (["Hello?"], "--default-max-tokens"),
        (["\N{SNOWMAN}" * 46], "context is full"),
    ],
    ids=["asked", "default", "context"],
)
def test_a_cut_answer_names_the_limit_that_cut_it(server, arguments, limit):
    assert limit in omnipipe("ask", *arguments, "--url", server.url).stderr


@pytest.mark.slow
def test_cut_speech_of_a_whole_text_names_the_speechs_limit(server, capsys):
    """A random model never ends its text unless it is made to."""
    end = planner("qwen3_omni").tokenizer.token_to_id("<|im_end|>")
    fields = {"min_tokens": 6, "logit_bias": {end: 100}, "temperature": 0}
    fields |= {"modalities": ["text", "audio"], "audio": {"max_frames": 2}}
    stream(ChatClient(server.url, ""), Question("Hello?", fields=fields))
    assert "--max-speech-frames" in capsys.readouterr().err


@pytest.mark.slow
def test_a_folder_is_answered_file_by_file_and_only_failures_are_asked_again(server, tmp_path):
    (tmp_path / "more").mkdir()
    (tmp_path / "more/notes").write_text("no medium")
    (tmp_path / ".hidden").write_text("")
    first = batch(server, ".", "What is it?")
    assert first.exit_code == 1
    assert "2 of 3 answered" in first.stderr
    found = results(tmp_path)
    assert set(found) == {"cat.jpg", "my tone", "more/notes"}
    assert "more/notes" in found["more/notes"]["error"]["message"]
    expected = answer_to(server, part("image", (tmp_path / "cat.jpg").read_bytes()), "What is it?")
    assert found["cat.jpg"]["answer"] == expected["choices"][0]["message"]["content"]

    (tmp_path / "more/notes").write_bytes(samples.tone(1))
    before = requests_of(server)
    assert batch(server, ".", "What is it?").exit_code == 0
    assert requests_of(server) == before + 1
    assert all("answer" in line for line in results(tmp_path).values())
    assert "another question" in str(batch(server, ".", "Who is it?").exception)


@pytest.mark.slow
def test_a_killed_run_resumes_and_waits_out_a_full_queue(server, tmp_path):
    lines = [{"question": f"Is it {number}?", "files": ["cat.jpg"]} for number in range(14)]
    lines.append({"custom_id": "own", "body": {"messages": [{"role": "user", "content": "Hi"}]}})
    lines.append({"id": "short", "question": "Hi", "max_tokens": 2})
    text = "\r\n".join(map(json.dumps, lines)) + "\r\n\r\n"
    (tmp_path / "in.jsonl").write_text(text, encoding="utf-8-sig")
    output = tmp_path / "out.jsonl"
    arguments = ["batch", "in.jsonl", "-o", output, "--url", server.url, "--max-tokens=6"]
    with subprocess.Popen([sys.executable, "-m", "omnipipe", *arguments, "--concurrency=1"]) as run:
        eventually(lambda: output.exists() and output.read_bytes().count(b"\n") >= 2)
        run.send_signal(signal.SIGKILL)
    kept = output.read_bytes()
    output.write_bytes(kept + b'{"id":9,"request_h')

    assert batch(server, "in.jsonl", "--concurrency=8").exit_code == 0
    assert output.read_bytes().startswith(kept)
    found = results(tmp_path)
    assert set(found) == {*range(1, 15), "own", "short"}
    assert found["short"]["usage"]["completion_tokens"] == 2


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        ('{"question": "a"}\n{"question": ', "in.jsonl, line 2"),
        ('{"prompt": "a"}', "its fields are prompt"),
        ('{"question": "a", "files": 3}', "files"),
        ('{"id": 1, "question": "a"}\n{"id": 1, "question": "b"}', "two lines have the id 1"),
        ("", "nothing to ask"),
    ],
)
def test_a_bad_input_is_refused_before_anything_is_asked(tmp_path, content, complaint):
    (tmp_path / "in.jsonl").write_text(content)
    assert complaint in str(omnipipe("batch", "in.jsonl", "-o", "out.jsonl").exception)
    assert not (tmp_path / "out.jsonl").exists()


def test_an_output_that_holds_something_else_is_left_alone(tmp_path):
    (tmp_path / "in.jsonl").write_text(line := '{"id": 1, "question": "a"}')
    assert "name another output" in str(omnipipe("batch", "in.jsonl", "-o", "in.jsonl").exception)
    assert (tmp_path / "in.jsonl").read_text() == line
