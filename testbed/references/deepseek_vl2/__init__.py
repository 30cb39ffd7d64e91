"""SGLang's own DeepSeek-VL2, with its template, processor and tower, as an oracle."""
