from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def shared():
    """The folder of public clips and split lists that lies beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not (folder / "data").is_dir():
        pytest.skip("needs the public test files in ../shared")
    return folder
