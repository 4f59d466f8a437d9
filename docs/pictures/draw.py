"""Draw the README's figures from the recorded studies: `make pictures`."""

import shutil
from pathlib import Path

import plotly.graph_objects as go
from playwright.sync_api import sync_playwright

from rlworkbench import r2po, ui
from rlworkbench.course import load_study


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
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 920, "height": 600})
        for name, figure in figures().items():
            page.set_content(figure.to_html(config={"staticPlot": True}))
            page.locator(".main-svg").first.screenshot(path=Path(__file__).with_name(f"{name}.png"))


if __name__ == "__main__":
    main()
