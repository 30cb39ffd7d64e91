"""A call's requests to the pipeline, and their results as events."""
