"""`python -m benchmarks.speed.sides REQUEST ANSWER_FILE`: call one side. The peer's Python runs this too."""

import json
import sys
from importlib import import_module
from pathlib import Path

from benchmarks.speed.sides.setting import Setting
from benchmarks.speed.sizes import Sizes


def answer(request_json: str, file: Path) -> None:
    request = json.loads(request_json)
    module, name = request["function"].split(".")
    setting = Setting(Path(request["work"]), request["device"], Sizes(**request["sizes"]))
    function = getattr(import_module(f"benchmarks.speed.sides.{module}"), name)
    file.write_text(json.dumps(function(setting, **request["arguments"]), default=str))


if __name__ == "__main__":
    answer(sys.argv[1], Path(sys.argv[2]))
