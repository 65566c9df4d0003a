"""Run one notebook after another in the same kernel.

Importing torch and transformers takes longer than most chapters do. So those stay loaded, while the
notebook's variables and all of hijacklib, with whatever it has cached, are forgotten in between.
So are additions to sys.path.
"""

import atexit
import os
import subprocess
import threading
from pathlib import Path

import nbclient
import nbformat
from jupyter_client import KernelManager

FORGET = """
import os, sys
os.chdir({folder!r})
sys.path[:] = vars(sys).setdefault("first_path", sys.path.copy())
for name in [name for name in sys.modules if name.partition(".")[0] == "hijacklib"]:
    del sys.modules[name]
if "torch" in sys.modules:
    sys.modules["torch"].set_grad_enabled(True)
get_ipython().reset()
import gc
gc.collect()
gc.freeze()  # what is left belongs to the libraries, and need not be searched for garbage again
gc.set_threshold(50_000)
del gc
"""
_thread = threading.local()


def _start() -> KernelManager:
    kernel = KernelManager(client_class="jupyter_client.asynchronous.AsyncKernelClient")
    # A cell's errors arrive as messages. All that the process prints is a warning about its ports.
    kernel.start_kernel(env=os.environ | {"OMP_NUM_THREADS": "1"}, stderr=subprocess.DEVNULL)
    atexit.register(kernel.shutdown_kernel, now=True)
    return kernel


def cleared(folder: Path) -> KernelManager:
    """This thread's kernel, with nothing left of its last notebook, at work in `folder`."""
    if not hasattr(_thread, "kernel") or not _thread.kernel.is_alive():
        _thread.kernel = _start()
    client = _thread.kernel.blocking_client()
    client.start_channels()
    try:
        client.wait_for_ready(timeout=60)
        code = FORGET.format(folder=str(Path(folder).resolve()))
        reply = client.execute(code, store_history=False, reply=True, timeout=60)["content"]
    finally:
        client.stop_channels()
    if reply["status"] != "ok":
        raise RuntimeError(f"the kernel could not be cleared: {reply.get('evalue')}")
    return _thread.kernel


def run(notebook: nbformat.NotebookNode, folder: Path) -> None:
    """Run every cell, and leave the outputs in the notebook."""
    options = {"record_timing": False, "store_widget_state": False}
    client = nbclient.NotebookClient(notebook, km=cleared(folder), **options)
    try:
        client.execute()
    finally:
        client.kc.stop_channels()


def printed(code: str, folder: Path) -> str:
    """What a notebook of this one cell prints."""
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code)])
    run(notebook, folder)
    return "".join(x.text for x in notebook.cells[0].outputs if x.get("name") == "stdout")
