import shutil
import subprocess
import sys
from contextlib import closing

import pytest

from omnipipe.preprocessor.admission.scratch import Scratch
from testbed import samples
from tests.preprocessor.asking import answered, part, post, refused

DIES = """
import os, sys
from omnipipe.preprocessor.admission.scratch import Scratch
scratch = Scratch(sys.argv[1])
(scratch.folder() / "body").write_text("…")
os._exit(0)
"""


def test_a_start_removes_what_a_killed_process_left_and_nothing_else(tmp_path):
    (tmp_path / "other").mkdir()
    with closing(Scratch(tmp_path)) as living:
        subprocess.run([sys.executable, "-c", DIES, tmp_path], check=True)
        assert len(list(tmp_path.glob("*/body"))) == 1
        with closing(Scratch(tmp_path)) as new:
            assert set(tmp_path.iterdir()) == {tmp_path / "other", living.folder(), new.folder()}
    assert list(tmp_path.iterdir()) == [tmp_path / "other"]


@pytest.mark.slow
def test_a_removed_folder_is_made_again_and_one_that_cannot_be_fails_readiness(start, tmp_path):
    large = part("image", samples.photo(size=(64, 64)) + bytes(2**21))
    (scratch := tmp_path / "scratch").mkdir()
    with start(f"--scratch={scratch}") as tier:
        for removed in (next(scratch.iterdir()), scratch):
            shutil.rmtree(removed, ignore_errors=True)
            answered(post(tier, large))
        scratch.rename(tmp_path / "moved")
        scratch.write_text("not a folder")
        assert "--scratch" in refused(post(tier, large), 503, "scratch_failed")
        assert tier.http.get("/readyz").status_code == 503
        scratch.unlink()
        assert tier.http.get("/readyz").status_code == 200
        answered(post(tier, large))
