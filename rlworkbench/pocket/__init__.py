"""Where the two pocket models' weights are. `rlwb build-pocket` pretrains them again."""

from pathlib import Path

# A released checkpoint never changes. A new one gets a new name and a new folder.
FOLDER = Path(__file__).parent / "pocket-v1"
NAMES = ("pocket", "pocket-v1")
FOLDERS = dict.fromkeys(NAMES, FOLDER) | dict.fromkeys(
    ("pocket-agent", "pocket-agent-v1"), FOLDER.with_name("pocket-agent-v1")
)
