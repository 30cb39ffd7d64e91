"""A Kubernetes control plane with the operator installed, and a client for it."""
