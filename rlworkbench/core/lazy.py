"""A package's names, each loaded on first use, so that importing the package loads no torch."""

from collections.abc import Callable, Mapping, Sequence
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
