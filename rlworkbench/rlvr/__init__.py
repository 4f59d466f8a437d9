"""RLVR: verifiers give a `Verdict`, and a stated rule maps it to a `Reward`."""

from rlworkbench.core.lazy import lazy_names

__getattr__, __dir__, __all__ = lazy_names(
    __name__,
    {
        "rlvr.components": ["potential_shaping"],
        "rlvr.mapping": ["find_mapping"],
        "rlvr.mixes": ["MIXES"],
        "rlvr.tool_use": ["TOOL_REWARDS"],
        "rlvr.verifiers.code": ["all_tests", "visible_tests"],
        "rlvr.verifiers.code_tests": ["tests_in"],
    },
)
