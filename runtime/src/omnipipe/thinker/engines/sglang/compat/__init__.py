"""All that depends on SGLang's internals, apart from each family's `sglang.py`.

`frontend` is the thinker's side, and `scheduler` is the side of SGLang's scheduler processes.
The modules here serve both.
tests/thinker/engines/test_sglang_contract.py fails when anything that they rely on changes.
"""
