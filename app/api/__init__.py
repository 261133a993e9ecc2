"""The JSON API. Every route is a call to the library."""

from . import aliases, clusters, configs, datasets, endpoints, exports, jobs, prompts, rules, searches, team
from .routing import router

__all__ = [
    "aliases",
    "clusters",
    "configs",
    "datasets",
    "endpoints",
    "exports",
    "jobs",
    "prompts",
    "router",
    "rules",
    "searches",
    "team",
]
