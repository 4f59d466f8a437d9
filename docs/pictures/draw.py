"""Draw the README's figures from the recorded studies: `make pictures`."""

import json
from pathlib import Path

import plotly.graph_objects as go

from rlworkbench import r2po, ui
from rlworkbench.course import load_study
from rlworkbench_instructor.pictures import camera


def figures() -> dict[str, go.Figure]:
    return {
        "grpo": ui.curves(
            load_study("market"),
            "accuracy",
            "A verifier's reward teaches, and a coin flip does not",
        ),
        "sdpo": ui.curves(
            load_study("sdpo"),
            "accuracy",
            "Where success is rare, feedback teaches faster than reward",
        ),
        "adakp": ui.outcomes(
            load_study("clue-selectors"), "A few chosen clues teach, and so do ten random ones"
        ),
        "r2po": r2po.search_curves(
            load_study("searches-maze"),
            "A critic that reads the episode finds the way out",
        ),
        "agents": ui.curves(
            load_study("agent"),
            "needless_calls",
            "Paid only for the outcome, an agent calls tools that it does not need",
            smooth=10,
        ),
    }


def main() -> None:
    with camera() as lens:
        for name, figure in figures().items():
            picture = lens.figure(json.loads(figure.to_json()))
            Path(__file__).with_name(f"{name}.png").write_bytes(picture)


if __name__ == "__main__":
    main()
