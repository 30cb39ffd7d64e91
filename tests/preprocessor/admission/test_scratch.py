import subprocess
import sys

from omnipipe.preprocessor.admission.scratch import scratch_folder

DIES = """
import os, sys
from omnipipe.preprocessor.admission.scratch import scratch_folder
with scratch_folder(sys.argv[1]) as folder:
    (folder / "body").write_text("…")
    os._exit(0)
"""


def test_a_start_removes_what_a_killed_process_left_and_nothing_else(tmp_path):
    (tmp_path / "other").mkdir()
    with scratch_folder(tmp_path) as living:
        subprocess.run([sys.executable, "-c", DIES, tmp_path], check=True)
        assert len(list(tmp_path.glob("*/body"))) == 1
        with scratch_folder(tmp_path) as new:
            assert set(tmp_path.iterdir()) == {tmp_path / "other", living, new}
    assert list(tmp_path.iterdir()) == [tmp_path / "other"]
