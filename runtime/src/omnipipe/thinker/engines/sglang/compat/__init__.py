"""All that depends on SGLang's internals, apart from each family's `sglang.py`.

In the thinker's process: `environment`, `arguments`, `frontend`, `sampling`, `multimodal_inputs`.
In a scheduler's: `scheduler` (its entry point), `models.runner`, and the modules that they import.
tests/thinker/engines/test_sglang_contract.py fails when anything that they rely on changes.
"""
