import pytest

from omnipipe.pod.adapter_list import AdapterList
from omnipipe.protocol.adapters import AdapterEntry, encode
from omnipipe.protocol.errors import StartError
from omnipipe.protocol.settings import ServerSettings


def test_the_flags_and_the_file_make_one_list(tmp_path):
    (file := tmp_path / "list").write_text('[{"name": "a", "source": "/a", "later": 1}]')
    settings = ServerSettings(adapters=("org/b:v2=s3://b/x=1",), adapters_file=str(file))
    entries = AdapterEntry("a", "/a"), AdapterEntry("org/b:v2", "s3://b/x=1")
    assert AdapterList(settings).entries == entries


@pytest.mark.parametrize(
    ("flags", "content", "words"),
    [
        (["org/adapter"], "[]", "--adapters: write each adapter as NAME=SOURCE"),
        (["https://me:secret@host/?a=b"], "[]", "--adapters: the name of adapter 1"),
        (["a=/a", "a=/b"], "[]", "--adapters: two adapters are named a"),
        (["a=/a"], encode([AdapterEntry("a", "/b")]), "two adapters are named a"),
        ([], '[{"name": "a"}]', "--adapters-file: Field required [0]['source']"),
        ([], "a=/a", "--adapters-file: Invalid JSON"),
        ([], None, "No such file"),
    ],
)
def test_a_bad_list_stops_the_start(tmp_path, flags, content, words):
    if content is not None:
        (tmp_path / "list").write_text(content)
    with pytest.raises(StartError) as caught:
        AdapterList(ServerSettings(adapters=flags, adapters_file=str(tmp_path / "list")))
    assert caught.value.failure.name == "BAD_SETTINGS"
    assert words in caught.value.message
    assert "secret" not in caught.value.message
