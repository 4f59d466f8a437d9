"""Where the pocket models' weights are. `rlwb build-pocket` pretrains them again."""

from pathlib import Path

# A released checkpoint never changes. A new one gets a new name and a new folder.
FOLDER = Path(__file__).parent / "pocket-v1"
NAMES = ("pocket", "pocket-v1", "pocket-clues", "pocket-clues-v1")  # those that write receipts
FOLDERS = {
    name: FOLDER.with_name(f"{model}-v1")
    for model in ("pocket", "pocket-agent", "pocket-clues")
    for name in (model, f"{model}-v1")
}
