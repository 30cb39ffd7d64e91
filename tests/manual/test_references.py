"""What the manual names exists."""

import re
from importlib.util import find_spec
from pathlib import Path

from testbed.needs import ROOT, missing
from tests.manual.pages import PAGES, prose
from tests.surface.snapshots import PROGRAMS

PARAMETERS = [
    parameter
    for program in PROGRAMS.values()
    for command in (program, *program.commands.values())
    for parameter in command.params
]


def mentions(pattern, read=prose):
    found = [(page, name) for page in PAGES for name in re.findall(pattern, read(page))]
    assert found
    return found


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere():
    def leads(page, link):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        return target.exists() and (not anchor or anchor in anchors(target))

    links = mentions(r"\]\((?!https?://)([^)\s]+)\)")
    assert not [(page.name, link) for page, link in links if not leads(page, link)]


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"(?m)^\| \[.*?\]\(docs/(.*?)\)", prose(ROOT / "README.md")))
    assert listed == {f"{page.parent.name}/{page.name}" for page in ROOT.glob("docs/*/*.md")}


def test_every_make_target_exists():
    targets = re.findall(r"(?m)^([\w-]+):.*## ", (ROOT / "Makefile").read_text())
    named = mentions(r"(?m)(?:`|^)make ([\w-]+)(?=`| +#| [A-Z]+=|$)", Path.read_text)
    assert not [(page.name, name) for page, name in named if name not in targets]


def test_every_variable_exists():
    variables = {parameter.envvar for parameter in PARAMETERS}
    named = mentions(r"OMNIPIPE_\w+", Path.read_text)
    assert not [(page.name, name) for page, name in named if name not in variables]


def test_every_flag_exists():
    """A flag that opens a span of code is ours, an engine's, or in an example."""
    ours = {flag for p in PARAMETERS for flag in (*p.opts, *p.secondary_opts)}
    sglang = Path((find_spec("sglang") or missing("SGLang is not installed")).origin).parent
    arguments = [sglang / "srt/server_args.py", *sglang.glob("srt/arg_groups/**/*.py")]
    arguments += ROOT.glob("runtime/src/omnipipe/thinker/engines/**/*.py")
    arguments += ROOT.glob("benchmarks/serving/*.py")
    theirs = "".join(file.read_text() for file in arguments).replace("_", "-")

    def exists(page, flag):
        shown = page.read_text().count(flag) > prose(page).count(flag)
        return flag in ours or shown or re.search(rf"\b{flag[2:]}(: |\")", theirs)

    named = mentions(r"`(--[a-z][\w-]*)")
    assert not [(page.name, flag) for page, flag in named if not exists(page, flag)]
