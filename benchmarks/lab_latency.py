"""How long the reprompt lab takes to answer an edit, beside a heat map computed from scratch.

python benchmarks/lab_latency.py [MODEL]
"""

import statistics
import sys
import time

import rlworkbench as rw
from rlworkbench.sdpo.bench import Bench

TOKENS, EDITS = 200, 9
RESPONSE = "Let me add the two numbers one step at a time. " * 4 + "So the answer is 41."


def main(model: str = "HuggingFaceTB/SmolLM2-135M-Instruct") -> None:
    lab = rw.reprompt_lab(model, template="feedback-only", num_generations=2)
    lab.response.value = RESPONSE
    bench, sample = lab.bench, lab.sample.value
    field = lab.editors["A"].fields["reprompt_template"]

    def length() -> int:
        return len(bench.teacher_ids(lab.template(), lab.group, sample))

    while length() < TOKENS:
        field.value += " again"
    lab.wait()
    text, cold = field.value, Bench(bench.recipe)
    seconds: dict[str, list[float]] = {"preview": [], "heat map": [], "both passes": []}
    for edit in range(EDITS):
        start = time.perf_counter()
        field.value = f"{edit} {text}"
        seconds["preview"].append(time.perf_counter() - start)
        lab.wait()
        seconds["heat map"].append(time.perf_counter() - start)
        cold._pass.cache_clear()
        start = time.perf_counter()
        cold.credit(lab.template(), lab.group, sample)
        seconds["both passes"].append(time.perf_counter() - start)
    response = len(lab.group.rollouts[sample].response_ids)
    print(f"{model}: a reprompt of {length()} tokens, a response of {response}, {EDITS} edits")
    for name, times in seconds.items():
        median, slowest = 1000 * statistics.median(times), 1000 * max(times)
        print(f"{name:<12} median {median:7.1f} ms, slowest {slowest:7.1f} ms")


if __name__ == "__main__":
    main(*sys.argv[1:])
