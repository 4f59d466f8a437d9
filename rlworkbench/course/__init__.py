"""What lessons and exercises call: claims, checks, tiers and recorded studies."""

from rlworkbench.core.lazy import lazy_names

__getattr__, __dir__, __all__ = lazy_names(
    __name__,
    {
        "core.records": ["Sampling"],
        "core.sandbox.programs": ["own_code"],
        "core.stats": ["mean_interval", "mixed_chance"],
        "course.by_hand": ["graded_programs", "graded_receipts"],
        "course.checks": ["check"],
        "course.claims": ["claim", "predict", "skip"],
        "course.diagnosis": ["broken_run"],
        "course.launch": ["show_diagrams"],
        "course.lesson": ["start_lesson"],
        "course.studies": ["load_study"],
        "experiments": ["hacks"],
        "experiments.hacks": ["coin_flip"],
        "experiments.inference": ["sample_heldout", "search_heldout"],
        "experiments.online": ["digest"],
        "experiments.profiling": ["kept_bytes", "step_seconds"],
        "policy.conversation": ["demonstration"],
        "policy.memory": ["config_of"],
        "policy.recomputing": ["CHUNK", "in_chunks"],
        "policy.sampler": ["TransformersSampler"],
        "policy.scoring": ["scored", "token_logprobs"],
        "tasks": ["commands", "gsm8k", "market"],
        "tasks.task": ["load_task"],
        "tasks.variations": ["VARIATIONS"],
        "training.process_group": ["shares"],
    },
)
