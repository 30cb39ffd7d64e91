"""The OmniPipeline resource: its types, and the CRD that follows from them."""
