"""From a conversation to token ids: the planner, its budget, templates and the tokenizer."""
