"""The pipeline. Only this package writes to the exchange; the steps that it calls report back."""

from earpiece.proxy.pipeline.serve import Pipeline

__all__ = ["Pipeline"]
