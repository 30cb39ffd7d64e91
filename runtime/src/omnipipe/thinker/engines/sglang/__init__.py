"""The `sglang` engine. All that knows SGLang is here and in each family's `sglang.py`.

In the thinker's process: `launch`, `arguments`, `front`, `engine`. In the scheduler's: `scheduler`,
`models.runner`, `rotary`. Between them: `scheduler_config`, `margin`, `mm_inputs` and `shared_rows`.
"""
