"""What each entry point loads."""

import subprocess
import sys
from importlib import metadata

import pytest

import hijacklib as hl
from hijacklib.language import choices


def loaded_by(code):
    script = f"import atexit, sys; atexit.register(lambda: print(*sys.modules)); {code}"
    return subprocess.check_output([sys.executable, "-c", script], text=True)


def test_the_library_leaves_out_the_book_tools():
    modules = set(loaded_by("from hijacklib import *; import hijacklib.commands").split())
    assert "torch" in modules and not {"transformers", "matplotlib", "IPython"} & modules


@pytest.mark.parametrize(
    ("words", "shown"),
    [
        ("--version", f"hijacklib {metadata.version('hijacklib')}"),
        ("--help", "reproduce"),
        ("audit --help", "drop-repeats"),
        ("reproduce --help", "figure5"),
    ],
)
def test_help_loads_nothing_heavy(words, shown):
    printed = loaded_by(f"from hijacklib.cli import main; main({words.split()})")
    assert shown in printed
    assert not {"torch", "numpy", "pandas"} & set(printed.splitlines()[-1].split())


def test_help_lists_every_experiment():
    assert tuple(experiments.EXPERIMENTS) == choices.EXPERIMENT_NAMES


def test_every_public_name_has_a_docstring():
    assert [name for name in hl.__all__ if not getattr(hl, name).__doc__] == []
