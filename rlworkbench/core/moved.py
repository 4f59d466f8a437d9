"""Released modules that have moved. Their old names still import, and give the same module."""

import sys
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

MOVED = {  # a package's line covers all that is in it
    "rlworkbench.errors": "rlworkbench.core.errors",
    "rlworkbench.experiments.controls": "rlworkbench.experiments.hacks",
    "rlworkbench.methods": "rlworkbench.grpo",
    "rlworkbench.methods.sdpo": "rlworkbench.sdpo",
    "rlworkbench.records": "rlworkbench.core.records",
    "rlworkbench.reprompt": "rlworkbench.sdpo.reprompt",
    "rlworkbench.rewards": "rlworkbench.rlvr",
    "rlworkbench.stats": "rlworkbench.core.stats",
    "rlworkbench.training.curriculum": "rlworkbench.agents.curriculum",
    "rlworkbench.verifiers": "rlworkbench.rlvr.verifiers",
}


class OldNames(MetaPathFinder, Loader):
    def find_spec(self, name: str, *_: Any, **__: Any) -> ModuleSpec | None:
        matches = [old for old in MOVED if f"{name}.".startswith(f"{old}.")]
        if not matches:
            return None
        old = max(matches, key=len)
        return ModuleSpec(name, self, loader_state=MOVED[old] + name.removeprefix(old))

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__
        sys.modules[module.__name__] = import_module(module.__spec__.loader_state)
