"""From a conversation to a prompt's text and token ids."""
