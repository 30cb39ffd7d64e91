"""The `sglang` engine. All that knows SGLang is here and in each family's `sglang.py`.

In the thinker's process: `launch`, `arguments`, `front`, `engine`. In the scheduler's: `scheduler`,
`models.runner`, `rotary`. Between them: `handover`, `margin`, `parcel` and `shared_rows`.
"""
