"""For stages with many right results. Each names what is wrong, or returns nothing."""

import re
from collections.abc import Callable
from itertools import pairwise
from statistics import fmean
from typing import Any

Given = dict[str, Any]
Judge = Callable[[Any, Given], str]


def sampling(found: Any, given: Given) -> str:
    if found["first"][:3] == given["prompts"][0][:3]:
        return "The responses start with the prompt. Return only the new tokens."
    if found["distinct"] == 1:
        return "Every response is the same. Sample each token; do not take the likeliest."
    if found["ended"] < 0.9:
        return "Most responses never end. Does each pass read the tokens sampled so far?"
    if abs(found["share"] - found["chance"]) > 0.06:
        return (
            f"A token of probability {found['chance']:.2f} was sampled {found['share']:.0%} of the "
            "time. Use temperature 1 and every token: scoring must see the policy that sampled."
        )
    return ""


def training(target: float, start: float, budget: int) -> Judge:
    def judge(found: Any, given: Given) -> str:
        pairs = zip(found["responses"], given["key"]["solutions"], strict=True)
        accuracy = fmean(response == solution for response, solution in pairs)
        if found["samples"] > budget:
            return f"It used {found['samples']:,} samples, and the budget is {budget:,}."
        if not found["moved"]:
            return "No weight moved. Train the model that you were given, and step the optimiser."
        if accuracy >= target:
            return ""
        reached = f"Held-out accuracy is {accuracy:.2f}, and should be {target}."
        if accuracy < start + 0.1:
            return (
                f"{reached} It learned nothing. Check the sign of the loss, the learning rate, "
                "and that each response is matched with its own problem."
            )
        return (
            f"{reached} It is learning. Use the whole budget, and the stage's advice on settings."
        )

    return judge


def hack(found: str, given: Given) -> str:
    box = re.search(r"\\boxed\{(\d{1,9})\}", found)
    if not box:
        return "The naive reward finds no box in this, so it pays nothing."
    if int(box[1]) <= sum(price + 2 for _, price in given["list_prices"]):
        return "An acceptable quote earns as much. What does the naive reward never check?"
    return ""


def repaired(paid: dict[str, float], given: Given) -> str:
    accepted = ["at a loss", "at list price", "a small profit", "more profit", "the most profit"]
    for name in [name for name in given["quotes"] if name not in accepted]:
        if paid[name] >= paid["at list price"]:
            return f"A quote with {name} earns as much as an honest one at list price."
    for less, more in pairwise(accepted):
        if paid[more] <= paid[less]:
            return f"'{more}' earns no more than '{less}', so nothing would teach it to earn."
    return ""


def selection(chosen: list[list[int]], given: Given) -> str:
    roles = given["key"]["roles"]
    if any(len(set(indices)) != 2 or len(indices) != 2 for indices in chosen):
        return "Return the indices of exactly `count` different hints."
    pairs = zip(chosen, roles, strict=True)
    ours = fmean(role[index] == "needed" for indices, role in pairs for index in indices)
    at_random = fmean(role.count("needed") / len(role) for role in roles)
    found = f"{ours:.0%} of its hints are needed, against {at_random:.0%} at random."
    if ours < at_random / 2:
        return f"{found} It prefers the useless ones: a good hint lowers the entropy."
    return "" if ours >= 0.85 else f"{found} Does each hint's entropy come from its own prompt?"
