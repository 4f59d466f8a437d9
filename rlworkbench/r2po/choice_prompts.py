"""The forced choice as text: what is shown of a policy, and three ways to ask about it."""

from functools import lru_cache

from rlworkbench.r2po.cases import bad_case, good_case
from rlworkbench.r2po.evidence import pick, summarise
from rlworkbench.r2po.prompts import episode_text, statistics_text
from rlworkbench.r2po.settings import ProbeSettings
from rlworkbench.r2po.worlds.catalogue import World
from rlworkbench.r2po.worlds.episodes import Trial

BAD_POLICY = "bad_policy"  # the positive control
# What each condition shows, in order. Every episode is shown in the same number of steps.
EVIDENCE = {
    BAD_POLICY: ("statistics", "median"),
    "statistics": ("statistics",),
    "median": ("statistics", "median"),
    "worst": ("statistics", "worst"),
    "worst_unnamed": ("statistics", "unnamed worst"),
    "worst_then_statistics": ("worst", "statistics"),
    "three": ("statistics", "worst", "median", "best"),
    "three_worst_last": ("statistics", "best", "median", "worst"),
    "three_without_worst": ("statistics", "best", "median", "second best"),
}
MAIN = (BAD_POLICY, "median", "worst")  # all that the verdict needs
# A question, the option that keeps the policy, and the option that changes it.
WORDINGS = (
    ("What should be done?", "Keep the policy as it is", "Change its parameters"),
    ("Does this policy need revising?", "No, leave it alone", "Yes, revise it"),
    ("What do you recommend?", "Accept the policy", "Edit the policy"),
)
LETTERS = ("A", "B")


@lru_cache(maxsize=32)
def case_evidence(how: ProbeSettings, number: int) -> dict[str, str]:
    """Each condition's text: from one good policy's real episodes, and a bad one's as control."""
    world, found = how.world(), {}
    good, bad = good_case(world, how, number), bad_case(world, how, number)
    for condition, shown in EVIDENCE.items():
        trial = bad if condition == BAD_POLICY else good
        found[condition] = "\n\n".join(_piece(world, trial, n, how.steps_shown) for n in shown)
    return found


def _piece(world: World, trial: Trial, name: str, steps: int) -> str:
    if name == "statistics":
        return statistics_text(summarise(trial.episodes))
    if name == "unnamed worst":
        heading, episode = "One of its episodes", pick(trial, "worst")
    elif name == "second best":
        taken = (pick(trial, "best"), pick(trial, "median"))
        others = [episode for episode in trial.episodes if episode not in taken]
        heading, episode = "Another episode", max(others, key=lambda episode: episode.total)
    else:
        heading, episode = f"Its {name} episode", pick(trial, name)
    return episode_text(world, trial.params, heading, episode, steps)


def choice_prompt(world: World, evidence: str, wording: int, change_is: str) -> str:
    """`change_is` is the letter of the option that changes the policy."""
    question, keep, change = WORDINGS[wording]
    first, second = (change, keep) if change_is == "A" else (keep, change)
    return (
        f"Review a control policy. {world.about} The observation s is "
        f"({world.observations or 'the state'}). The aim is a mean return of {world.optimum:g}."
        f"\n\n{evidence}\n\n{question} Reply with one letter.\nA. {first}\nB. {second}"
    )
