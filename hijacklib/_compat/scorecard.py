"""The scorecard's list of checks and its count of verdicts, as 59f20e8 made them."""

import re
from pathlib import Path

import pandas as pd

from ..book import contents
from ..book.scorecard import OURS

RELEASED = {
    "models": ["figure_1"],
    "descent": ["proposition_4_1"],
    "optimum": [
        "lemma_b_1",
        "proposition_4_2",
        "lemma_c_1",
        "figure_2_rates",
        "theorem_4_3_rate",
        "theorem_4_3_risk",
    ],
    "robustness": [
        "lemma_d_1",
        "lemma_4_4",
        "theorem_4_5_depth",
        "theorem_4_5_context",
        "figure_2_accuracy",
        "figure_2_error",
    ],
    "learning": ["figure_4_context", "figure_4_depth"],
    "likeness": ["runs_descent"],
    "attacks": ["figure_3_plateau", "figure_3_depth", "figure_3_context", "figure_6"],
    "standard": ["figure_5"],
    "heads": ["early_steps", "spreading"],
    "mechanism": ["first_step", "takes_an_example", "fitted_example", "finer_steps"],
    "appendix": [
        "lemma_e_1",
        "lemma_e_2",
        "lemma_e_3",
        "lemma_e_4",
        "lemma_e_5",
        "lemma_e_6",
        "theorem_4_5_bound",
    ],
}


def checks(folder: Path = contents.FOLDER, *, ours: bool = False) -> dict[str, list[str]]:
    """For each chapter of that edition, the names of the functions whose findings it states.
    Another folder is taken to hold a copy of those chapters, and is read."""
    found = {chapter: list(names) for chapter, names in RELEASED.items()}
    if folder != contents.FOLDER:
        scripts = {path.stem: path.read_text("utf-8") for path in sorted(folder.glob("*.py"))}
        found = {name: re.findall(r"page\.finding\((\w+)\(", x) for name, x in scripts.items()}
    return {chapter: x for chapter, x in found.items() if x and (chapter in OURS) == ours}


def summary(card: pd.DataFrame, rows: str = "claims") -> str:
    kinds = card.Verdict.str.strip("*").str.replace(r"only when.*", "only when…", regex=True)
    counts = "; ".join(f"*{kind}*: {count}" for kind, count in kinds.value_counts().items())
    return f"Of {len(card)} {rows} — {counts}."
