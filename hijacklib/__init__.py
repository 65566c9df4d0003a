"""Context hijacking in transformers, after Li et al. (arXiv 2502.15609)."""

import sys

import lazy_loader

from . import _released

# The names in __init__.pyi load at first use, so that `hijacklib --help` need not wait for torch.
_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
sys.meta_path.insert(0, _released.Aliases())


def __getattr__(name: str) -> object:
    return _load(name) if name in __all__ else _released.submodule(name)
