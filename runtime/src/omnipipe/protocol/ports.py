"""Default ports."""

API = 8000
WORK = 8100
METRICS = 9090
"""Health and metrics in a pod. Outside Kubernetes they share the main port."""
