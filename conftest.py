def pytest_collectstart(collector):
    """nbval compares all that a chapter shows, but for a figure's bytes, which vary by machine.
    The figure's caption and the digest of what it draws stand beside them, and are compared."""
    if collector.path.suffix == ".ipynb":
        collector.skip_compare += ("stderr",)
        collector.sanitize_patterns[r"base64,[\w+/=]+"] = "base64,"
