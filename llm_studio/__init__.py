"""Preference Studio. The names in `__all__` are the public Python interface; submodules are internal."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from llm_studio.data.audit import check
    from llm_studio.errors import InputError, RunError
    from llm_studio.evaluation.standalone import evaluate
    from llm_studio.pairing.standalone import make_pairs
    from llm_studio.recipes.importer import import_config
    from llm_studio.recipes.published import recipe
    from llm_studio.settings.config import Config
    from llm_studio.studio import Studio
    from llm_studio.training.dry_run import dry_run
    from llm_studio.training.standalone import train

__version__ = "0.1.0"
__all__ = [
    "Config",
    "InputError",
    "RunError",
    "Studio",
    "__version__",
    "check",
    "dry_run",
    "evaluate",
    "import_config",
    "make_pairs",
    "recipe",
    "train",
]

# Imported on first use, so that `llm-studio --help` loads neither pandas nor torch.
_HOMES = {
    "Config": "settings.config",
    "InputError": "errors",
    "RunError": "errors",
    "Studio": "studio",
    "check": "data.audit",
    "dry_run": "training.dry_run",
    "evaluate": "evaluation.standalone",
    "import_config": "recipes.importer",
    "make_pairs": "pairing.standalone",
    "recipe": "recipes.published",
    "train": "training.standalone",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'llm_studio' has no attribute {name!r}")
    return getattr(import_module(f"llm_studio.{_HOMES[name]}"), name)
