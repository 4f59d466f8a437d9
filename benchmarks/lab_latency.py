"""How long the reprompt lab takes to answer an edit.

python benchmarks/lab_latency.py [MODEL]
"""

import statistics
import sys
import tempfile
import time

import rlworkbench as rw
from rlworkbench.sdpo.lab import RepromptLab

TOKENS, EDITS = 200, 9
RESPONSE = "Let me add the two numbers one step at a time. " * 4 + "So the answer is 41."


def main(model: str = "HuggingFaceTB/SmolLM2-135M-Instruct") -> None:
    with tempfile.TemporaryDirectory() as drafts:
        measure(rw.reprompt_lab(model, "commands", drafts=drafts), "as it opens")
    with tempfile.TemporaryDirectory() as drafts:
        lab = rw.reprompt_lab(model, template="feedback-only", num_generations=2, drafts=drafts)
        lab.edit.response.value = RESPONSE
        while len(teachers_prompt(lab)) < TOKENS:
            lab.edit.editors["A"].fields["reprompt_template"].value += " again"
        measure(lab, "a long one")


def teachers_prompt(lab: RepromptLab) -> tuple[int, ...]:
    return lab.bench.teacher_prompt(lab.template(), lab.edit.group, lab.edit.sample.value)


def measure(lab: RepromptLab, case: str) -> None:
    """Each edit is at the start of the template, so nothing that the teacher read still holds."""
    lab.wait()
    field = lab.edit.editors["A"].fields["reprompt_template"]
    start = field.value
    seconds: dict[str, list[float]] = {"preview": [], "heat map": []}
    for edit in range(EDITS):
        began = time.perf_counter()
        if isinstance(start, str):
            field.value = f"{edit} {start}"
        else:
            field.value = [{"role": "system", "content": f"{edit} {{system}}"}, *start]
        seconds["preview"].append(time.perf_counter() - began)
        lab.wait()
        seconds["heat map"].append(time.perf_counter() - began)
    response = len(lab.edit.group.rollouts[lab.edit.sample.value].response_ids)
    print(f"{case}: a reprompt of {len(teachers_prompt(lab))} tokens, a response of {response}")
    for name, times in seconds.items():
        median, slowest = 1000 * statistics.median(times), 1000 * max(times)
        print(f"  {name:<9} median {median:7.1f} ms, slowest of {EDITS} {slowest:7.1f} ms")


if __name__ == "__main__":
    main(*sys.argv[1:])
