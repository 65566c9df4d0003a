"""Real language models: facts, probing, and the audit with its report."""
