"""SGLang's own MOSS-VL, with its tower and processor, as an oracle."""
