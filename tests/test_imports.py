import subprocess
import sys


def test_importing_the_library_leaves_out_the_book_tools():
    code = (
        "import sys, hijacklib; print({'transformers', 'matplotlib', 'IPython'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
