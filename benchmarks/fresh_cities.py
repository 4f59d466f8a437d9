"""`sdpo-commands` on cities that were chosen after its task and its settings were fixed.

    python benchmarks/fresh_cities.py

The task was designed with the model's errors on its test cities in view. These were never seen.
"""

import rlworkbench as rw
from rlworkbench.tasks import commands

CITIES = "Atlanta Cologne Ankara Adelaide Seville Nagoya Tallinn Medellin".split()


def main() -> None:
    assert not set(CITIES) & set(" ".join(commands.CITIES).split())
    run = rw.train("sdpo-commands", progress=False)
    trained = rw.Learner("sdpo-commands", model=run.folder)
    problems = [
        commands.request(command, wording, city)
        for city in CITIES
        for command in commands.WORDINGS
        for wording in range(3)
    ]
    print(f"test cities: {run.heldout_after:.2f}; fresh ones: {trained.measure(problems).interval}")


if __name__ == "__main__":
    main()
