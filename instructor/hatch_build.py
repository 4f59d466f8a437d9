"""Pack the repository's files that are for instructors only, under `material/`."""

import re
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

PATTERNS = [
    "exercises/solutions/[0-9][0-9]*_*.ipynb",
    "exercises/solutions/diagnosis.ipynb",
    "exercises/solutions/assignments/a[0-9]_*.ipynb",
    "docs/*.md",
    "README.md",
    "CHANGELOG.md",
]
STRAY = re.compile(r"\..*|.*[- ].*\.ipynb")  # hidden files, and the copies that editors make


class PackMaterial(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        is_packed = Path(self.root, "rlworkbench_instructor", "material").is_dir()  # in an sdist
        if version == "editable" or is_packed:
            return
        repository = Path(self.root).parent
        for pattern in PATTERNS:
            for file in repository.glob(pattern):
                if not STRAY.fullmatch(file.name):
                    place = f"rlworkbench_instructor/material/{file.relative_to(repository)}"
                    build_data["force_include"][str(file)] = place
