"""Finding a thinker for a prompt, and handing the prompt over."""
