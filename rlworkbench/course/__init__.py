"""What lessons and exercises call: claims, checks, tiers and recorded studies."""

from rlworkbench.core.startup import lazy_names

__getattr__, __dir__, __all__ = lazy_names(
    __name__,
    {
        "core.sandbox.programs": ["own_code"],
        "core.stats": ["mean_interval", "mixed_chance"],
        "core.store": ["derive_seed"],
        "course.by_hand": ["graded_programs", "graded_receipts", "sample_heldout"],
        "course.checks": ["check", "has_passed"],
        "course.claims": ["claim", "predict", "skip"],
        "course.diagnosis": ["broken_run"],
        "course.launch": ["show_diagrams"],
        "course.lesson": ["keep_runs_on_drive", "start_lesson"],
        "course.studies": ["load_study"],
        "experiments": ["hacks"],
        "policy.sampler": ["TransformersSampler"],
        "tasks": ["commands", "gsm8k", "market"],
        "tasks.task": ["load_task"],
        "tasks.variations": ["VARIATIONS"],
    },
)
