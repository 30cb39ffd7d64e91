"""A test that takes `subject` runs for every subject; `engine` and `make_chat` multiply it.

A module that has `FAMILY` gets only that family's subjects, and one with `CHECKPOINT` only that.
`ENGINES` likewise limits the engines.
"""

import contextlib

import pytest

from testbed.references.subject import discovered
from tests.conformance.examination import Examination
from tests.conformance.stage import Stage

SUBJECTS = list(discovered())


def pytest_generate_tests(metafunc):
    names = [name for name in ("subject", "engine", "make_chat") if name in metafunc.fixturenames]
    if "subject" in names:
        metafunc.parametrize(names, list(_cases(names, vars(metafunc.module))))


def _cases(names, wanted):
    for family, subject in SUBJECTS:
        checkpoint = subject.checkpoint
        if (wanted.get("FAMILY", family), wanted.get("CHECKPOINT", checkpoint)) != (
            family,
            checkpoint,
        ):
            continue
        engines = [each for each in subject.engines if each in wanted.get("ENGINES", [each])]
        engines = engines if "engine" in names else [None]
        chats = subject.all_chats if "make_chat" in names else {None: None}
        title = checkpoint if checkpoint.startswith(family) else f"{family}:{checkpoint}"
        for engine in engines:
            for name, make_chat in chats.items():
                values = {"subject": subject, "engine": engine, "make_chat": make_chat}
                yield pytest.param(
                    *map(values.get, names),
                    id="-".join(filter(None, (title, engine, name))),
                    marks=[pytest.mark.sglang] if engine == "sglang" else [],
                )


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """Subject by subject and engine by engine, so that each pair is started once."""
    ranks = {subject: rank for rank, (_, subject) in enumerate(SUBJECTS)}

    def order(item):
        given = item.callspec.params
        return ranks[given["subject"]], given.get("engine", "")

    ours = [index for index, item in enumerate(items) if "examination" in item.fixturenames]
    for index, item in zip(ours, sorted((items[i] for i in ours), key=order), strict=True):
        items[index] = item


@pytest.fixture(scope="package")
def _examinations():
    held = {}
    yield held
    for examination in held.values():
        examination.close()


@pytest.fixture
def examination(_examinations, subject):
    if subject not in _examinations:
        while _examinations:
            _examinations.popitem()[1].close()
        _examinations[subject] = Examination(subject)
    return _examinations[subject]


@pytest.fixture(scope="package")
def _stage():
    with contextlib.closing(Stage()) as stage:
        yield stage


@pytest.fixture
def stage(_stage, subject, engine):
    _stage.show(subject, engine)
    before = len(_stage.thinker.log())
    yield _stage
    print(_stage.thinker.log()[before:][-4000:])
