import subprocess
import sys

PROGRAM = r"""
import logging
from omnipipe.pod import logs
logs.configure("tier", "info")
logs.request_id.set("abc")
logging.info("%s", "one\nERROR two \x1b[2J")
"""


def test_a_message_is_one_line_of_plain_text_with_its_request():
    log = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True).stderr
    assert log.endswith(r"INFO tier: one\nERROR two \x1b[2J request=abc" + "\n")
