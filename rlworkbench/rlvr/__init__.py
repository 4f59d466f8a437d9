"""RLVR: verifiers give a `Verdict`, and a stated rule maps it to a `Reward`."""

from rlworkbench.core.startup import lazy_names

__getattr__, __dir__, __all__ = lazy_names(
    __name__,
    {
        "rlvr.components": ["TOOL_REWARDS"],
        "rlvr.rewards": ["find_mapping", "MIXES"],
        "rlvr.verifiers.code": ["all_tests", "visible_tests"],
        "rlvr.verifiers.code_tests": ["tests_in"],
    },
)
