from testbed import stack


def eventually(condition, seconds=180, period=0.25):
    """With patience for pods to start, and with pauses that spare the API server."""
    return stack.eventually(condition, seconds, period=period)
