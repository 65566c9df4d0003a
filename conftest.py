import gc

import classroom
import nbformat
import nbval.plugin
import pytest
import shared_kernel
from nbval.kernel import RunningKernel
from nbval.plugin import IPyNbCell

# Runs in a chapter's kernel after its last cell, so that the chapter need not be run twice.
TRY_EXERCISE = """
import types as _types
from hijacklib.book import exercises as _exercises
_student = dict(globals(), exercises=_exercises, solutions=_types.ModuleType("solutions"))
exec({task.function!r}, vars(_student["solutions"]))
exec({task.opening!r}, _student)
exec({task.stub!r}, _student)
assert not _student["exercise_{task.number}"].check(), "the stub passes"
exec({task.solution!r}, _student)
assert _student["exercise_{task.number}"].check(), "the solution fails"
"""


class SharedKernel(RunningKernel):
    """nbval would start a kernel for each chapter."""

    def __init__(self, name, cwd, startup_timeout):
        self.km = shared_kernel.cleared(cwd)
        self.kc = self.km.blocking_client()
        self.kc.start_channels()
        self._ensure_iopub_up()

    def stop(self):
        self.kc.stop_channels()


nbval.plugin.RunningKernel = SharedKernel
gc.set_threshold(50_000)  # importing torch makes millions of objects, and hardly any garbage


def pytest_collection_finish():
    """The libraries are loaded by now, and need not be searched for garbage again."""
    gc.freeze()


def pytest_collectstart(collector):
    """nbval compares all that a chapter shows, but for a figure's bytes, which vary by machine.
    The figure's caption and the digest of what it draws stand beside them, and are compared."""
    if collector.path.suffix == ".ipynb":
        collector.skip_compare += ("stderr",)
        collector.sanitize_patterns[r"base64,[\w+/=]+"] = "base64,"
        collector.sanitize_patterns[r"<b>Fig\. \d+\."] = "<b>Fig. "  # a new chapter shifts these


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    report = yield
    cells = [x for x in report.result or [] if isinstance(x, IPyNbCell)]
    if any("hide-cell" in x.cell.metadata.get("tags", []) for x in cells):
        tasks = classroom.exercises(collector.path.stem)
        cell = nbformat.v4.new_code_cell("".join(TRY_EXERCISE.format(task=x) for x in tasks))
        report.result.append(
            IPyNbCell.from_parent(
                collector,
                name="exercises",
                cell_num=len(cells),
                cell=cell,
                options=cells[-1].options | {"check": False},
            )
        )
    return report
