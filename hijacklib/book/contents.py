"""The chapters, in order, with the settings at which the book is published."""

import tomllib
from pathlib import Path
from typing import Any

_HERE = Path(__file__).parent
CHAPTERS: dict[str, dict[str, Any]] = tomllib.loads((_HERE / "contents.toml").read_text("utf-8"))
# An installed package carries a copy of the chapters' scripts; a checkout has them at its root.
FOLDER = _HERE / "chapters" if (_HERE / "chapters").is_dir() else _HERE.parents[1] / "chapters"

# The types of the outputs in which a notebook stores its findings and its answer.
FINDING = "application/vnd.hijacklib.finding+json"
ANSWER = "application/vnd.hijacklib.answer+json"
