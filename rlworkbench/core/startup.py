"""A quick start: a package's names load on first use, and garbage is collected seldom."""

import atexit
import gc
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any


def lazy_names(
    package: str, names_by_module: Mapping[str, Sequence[str]]
) -> tuple[Callable[[str], Any], Callable[[], list[str]], list[str]]:
    """The package's `__getattr__`, `__dir__` and `__all__`. Modules are under rlworkbench."""
    homes = {name: module for module, names in names_by_module.items() for name in names}

    def load(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(__import__(f"rlworkbench.{homes[name]}", fromlist=[name]), name)

    return load, lambda: sorted(homes), sorted(homes)


@cache
def collect_seldom() -> None:
    """torch and transformers make a million lasting objects. By default Python searches them for
    garbage again and again while it imports them, and once more as it exits.
    """
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
