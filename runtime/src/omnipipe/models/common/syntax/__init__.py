"""The text formats that families share: chat templates, reasoning and tool calls."""
