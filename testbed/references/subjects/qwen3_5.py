from testbed.references.subject import Subject
from testbed.references.subjects.qwen3_vl import CHATS, Oracle

REQUESTS = 4
"""So few that the suite fills SGLang's pool of states many times over."""
_ARGUMENTS = {"sglang": (f"--max-running-requests={REQUESTS}",)}

SUBJECTS = [
    Subject("qwen3_5", Oracle, chats=CHATS, recurrent=True, engine_args=_ARGUMENTS),
    Subject("qwen3_5_moe", Oracle, recurrent=True, engine_args=_ARGUMENTS),
]
