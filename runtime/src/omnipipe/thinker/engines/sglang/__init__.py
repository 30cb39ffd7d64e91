"""The `sglang` engine.

`launch` and `engine` run in the thinker's process. `scheduler_config` and `shared_embeddings` cross
from there to SGLang's scheduler processes. Only `compat` imports SGLang.
"""
