"""The JSON API. Every route is a call to Studio."""

from . import datasets, endpoints, exports, jobs, prompts, rules
from .routing import router

__all__ = ["datasets", "endpoints", "exports", "jobs", "prompts", "router", "rules"]
