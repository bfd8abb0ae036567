"""Imports of packages that layerwatt does not require."""

import importlib
from types import ModuleType


def require(module: str, purpose: str, extra: str) -> ModuleType:
    """Imports `module`, or says which `pip install` brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        message = f"{purpose} needs {module.partition('.')[0]}: pip install 'layerwatt[{extra}]'"
        raise ImportError(message) from error
