"""`rlwb templates --search` on three small tasks of different kinds.

python benchmarks/template_search.py OUT [TASK ...]
"""

import json
import random
import subprocess
import sys
from pathlib import Path
from typing import Any

Row = dict[str, Any]
NAMES = "Ada Ben Cleo Dev Eva Finn Gus Hana Ivo Jo Kai Lena".split()
SCHEMA = {"type": "object", "required": ["guest", "nights"], "additionalProperties": False}
SCHEMA["properties"] = {"guest": {"type": "string"}, "nights": {"type": "integer"}}


def bookings() -> list[Row]:
    """JSON under a schema that the prompt does not show. The feedback is the validator's."""
    return [
        {
            "prompt": f"As JSON: a room for {name}, {nights} nights.",
            "answer": json.dumps({"guest": name, "nights": nights}),
            "schema": SCHEMA,
        }
        for name in NAMES
        for nights in range(2, 7)
    ]


def tickets() -> list[Row]:
    """A label from a set that the prompt does not give. The feedback is a column of rules."""
    kinds = {
        "amber": ("money", ["was charged twice", "wants a refund"]),
        "teal": ("passwords", ["cannot log in", "forgot a password"]),
        "plum": ("parcels", ["has a late parcel", "got a broken box"]),
    }
    rules = " ".join(f"Use {label} for {topic}." for label, (topic, _) in kinds.items())
    return [
        {"prompt": f"Label this ticket: {name} {trouble}.", "answer": label, "rules": rules}
        for label, (_, troubles) in kinds.items()
        for trouble in troubles
        for name in NAMES[:10]
    ]


def reversals() -> list[Row]:
    """A skill that this model lacks, with no feedback of its own."""
    rng = random.Random(0)
    words = ["".join(rng.choices("abcdefghilmnoprstu", k=6)) for _ in range(60)]
    return [{"prompt": f"Write {word} backwards.", "answer": word[::-1]} for word in words]


TASKS = {
    "bookings": (bookings, ["verifier=json_schema", "max_completion_length=18"]),
    "tickets": (tickets, ["verifier=exact", "max_completion_length=6", "feedback=rules.py:rules"]),
    "reversals": (reversals, ["verifier=exact", "max_completion_length=8", "feedback=none"]),
}


def main(out: str, *names: str) -> None:
    folder = Path(out)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "rules.py").write_text("def rules(rules):\n    return rules\n")
    for name in names or TASKS:
        rows, settings = TASKS[name]
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows()))
        command = [sys.executable, "-m", "rlworkbench", "templates", "default", "--search"]
        command += ["--data", f"{name}.jsonl", "--folder", name, "--resume"]
        command += ["--problems", "12", "--samples", "2", "--budget", "7"]
        print(f"\n{name}", flush=True)
        subprocess.run([*command, *(f"--set={each}" for each in settings)], cwd=folder, check=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
