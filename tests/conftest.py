import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def gsm8k_dir():
    folder = os.environ.get("RLWB_GSM8K_DIR")
    if not folder:
        pytest.skip("set RLWB_GSM8K_DIR to a folder with GSM8K's JSONL files")
    return Path(folder)
