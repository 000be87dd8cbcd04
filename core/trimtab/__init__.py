"""A Kubernetes autoscaler. Public: the names in `__all__` here, in `trimtab.plugin` and in `trimtab.testing`."""

__version__ = "0.1.0"

__all__ = ["__version__"]
