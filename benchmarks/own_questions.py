"""Does training on a file of questions, with no setting changed, leave the model no worse?

python benchmarks/own_questions.py OUT [--route lab|command] [--set rate_without_teacher=null]

It trains as the lab's Train button does, and as `rlwb train sdpo-commands --data` does. Each run
is scored on the file's test problems, many times over. Run it again to go on where it stopped.
"""

import argparse
from pathlib import Path
from statistics import fmean

import rlworkbench as rw
from rlworkbench.cli.options import overrides
from rlworkbench.sdpo.bench import lab_recipe

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CAPITALS = Path(__file__).parents[1] / "tests/data/capitals.csv"
SAMPLES = 16  # of each test problem


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--data", default=CAPITALS)
    parser.add_argument("--route", choices=["lab", "command"], default="lab")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--set", action="append")
    options = parser.parse_args()
    settings = overrides(options.set, None) | {"eval_samples": SAMPLES}
    if options.route == "lab":
        recipe = lab_recipe(None, MODEL, options.data, **settings)
    else:
        recipe = rw.load_recipe("sdpo-commands", data=options.data, **settings)
    for steps in (3, recipe.steps):
        runs = [
            rw.train(
                recipe,
                seed=seed,
                steps=steps,
                out=options.out / f"{options.route}-{steps}-seed{seed}",
                resume=True,
                progress=False,
            )
            for seed in options.seeds
        ]
        each = ", ".join(f"{run.heldout_before:.2f} to {run.heldout_after:.2f}" for run in runs)
        change = fmean(run.heldout_after - run.heldout_before for run in runs)
        print(f"{options.route}, {steps} steps: {each}; mean change {change:+.2f}", flush=True)


if __name__ == "__main__":
    main()
