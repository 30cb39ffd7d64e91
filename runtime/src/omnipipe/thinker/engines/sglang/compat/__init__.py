"""All that depends on SGLang's internals, apart from each family's `sglang.py`.

`frontend` runs in the thinker's process and `scheduler` in SGLang's. Both use the modules here.
tests/thinker/engines/test_sglang_contract.py fails when anything that they rely on changes.
"""
