import json
import shutil

import pytest

from testbed import tiny


class Copy:
    """A tiny checkpoint that a test may change."""

    def __init__(self, folder):
        self.folder = folder

    def edit(self, filename, change):
        content = json.loads((self.folder / filename).read_text())
        change(content)
        self.write(filename, content)

    def write(self, filename, content):
        (self.folder / filename).write_text(json.dumps(content))


@pytest.fixture
def copy_of(tmp_path):
    return lambda family: Copy(shutil.copytree(tiny.checkpoint(family), tmp_path / family))
