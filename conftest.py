def pytest_collectstart(collector):
    """nbval compares a chapter's text and tables. Figures are HTML, whose bytes vary by machine."""
    if collector.path.suffix == ".ipynb":
        collector.skip_compare += ("text/html", "stderr")
