import os
import subprocess
import sys


def test_no_network_and_no_cache_says_what_to_do(tmp_path):
    code = "from hijacklib.language import *; load_language_model('openai-community/gpt2')"
    empty = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path), "HF_HUB_CACHE": str(tmp_path)}
    run = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | empty, capture_output=True, text=True
    )
    message = run.stderr.strip().splitlines()[-1]
    assert "openai-community/gpt2" in message and "connect to the internet" in message


def test_importing_the_library_leaves_out_the_book_tools():
    code = (
        "import sys, hijacklib; print({'transformers', 'matplotlib', 'IPython'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
