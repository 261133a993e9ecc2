"""The JSON API. Every route is a call to the library."""

from . import clusters, configs, datasets, endpoints, exports, jobs, prompts, rules
from .routing import router

__all__ = ["clusters", "configs", "datasets", "endpoints", "exports", "jobs", "prompts", "router", "rules"]
