"""The chapters, in order, with the settings at which the book is published."""

import tomllib
from pathlib import Path
from typing import Any

_HERE = Path(__file__).parent
CHAPTERS: dict[str, dict[str, Any]] = tomllib.loads((_HERE / "contents.toml").read_text("utf-8"))
# An installed package carries a copy of these two folders; a checkout has them at its root.
_ROOT = _HERE if (_HERE / "chapters").is_dir() else _HERE.parents[1]
FOLDER, RESULTS = _ROOT / "chapters", _ROOT / "results"

# The types of the outputs in which a notebook stores its findings and its answer.
FINDING = "application/vnd.hijacklib.finding+json"
ANSWER = "application/vnd.hijacklib.answer+json"
