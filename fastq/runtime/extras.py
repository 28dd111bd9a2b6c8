"""Importing optional dependencies when they are first needed."""

import importlib
from types import ModuleType


def import_extra(module: str, extra: str) -> ModuleType:
    """The module, or an error that names the extra of fastq that brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"this needs {module.partition('.')[0]}, which comes with the '{extra}' extra, fastq-rl[{extra}]: "
            f'run pip install ".[{extra}]" in a clone of fastq'
        ) from error
