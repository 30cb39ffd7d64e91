"""The Kubernetes operator for OmniPipeline resources."""
