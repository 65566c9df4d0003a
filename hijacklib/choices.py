"""The names that options take. The command line lists them before it has imported torch."""

CONTEXTS = ("copies", "paraphrases", "affirmed", "other-subject", "unrelated")
DEFENCES = ("none", "drop-repeats", "restate", "warn")
DTYPES = ("float32", "bfloat16", "float16")
SCALES = ("quick", "book", "paper")
EXPERIMENT_NAMES = (
    *("figure1", "controls", "figure2", "figure3", "figure4", "figure5", "figure6"),
    *("longer", "recipes", "map", "defences", "prompting"),
    *("schedule", "starts", "faithful"),
)
