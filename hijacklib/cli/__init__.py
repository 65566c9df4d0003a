"""The options of the `hijacklib` command."""

import argparse
import contextlib
import importlib
import io
import os
import pkgutil
import sys
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

from ..language.choices import ANSWERS, CONTEXTS, DEFENCES, DTYPES, GOLD_PLACES
from ..language.redaction import failure_text


def imported(name: str) -> Any:
    """The user's `module:object`. The working folder is searched first, as by `python -m`."""
    module, colon, attribute = name.rpartition(":")
    if not colon:
        raise ValueError(
            f"{name!r} must be written module:function or module:object, as app:answer is"
        )
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    dotted = ".".join(Path(module.removesuffix(".py")).parts)
    try:
        return pkgutil.resolve_name(f"{dotted}:{attribute}")
    except (Exception, SystemExit) as error:  # importing runs the user's own code
        cause = failure_text(f"{type(error).__name__}: {error}")
        raise ValueError(f"Could not import {name}: {cause}") from None


def _whole(text: str, least: int = 0) -> int:
    if not text.isdecimal() or int(text) < least:
        raise argparse.ArgumentTypeError(f"must be a whole number, at least {least}; got {text!r}")
    return int(text)


def _positive(text: str) -> int:
    return _whole(text, 1)


def _share(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 <= float(text) <= 1:
            return float(text)
    raise argparse.ArgumentTypeError(f"must be a share from 0 to 1, such as 0.2; got {text!r}")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="hijacklib", description="Context hijacking experiments.")
    version = f"hijacklib {metadata.version('hijacklib')}"
    parser.add_argument("--version", action="version", version=version)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, does, add_arguments in [
        ("audit", "count the misleading passages that a model withstands", _audit_arguments),
        ("reproduce", "run the book's experiments, or carry on with them", _reproduce_arguments),
        (
            "sweep",
            "train and attack linear transformers in a setting of your own",
            _sweep_arguments,
        ),
    ]:
        command = commands.add_parser(name, help=does, description=f"{does.capitalize()}.")
        command.set_defaults(run=name)
        add_arguments(command)
    return parser


def _audit_arguments(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("models", nargs="*", metavar="MODEL", help="a hub name, a folder, or a name at --endpoint")
    add(
        "--pipeline",
        action="append",
        metavar="MODULE:FUNCTION",
        help="your own function(question, passages); repeat to compare",
    )
    add("--out", type=Path, required=True, metavar="DIR", help="folder for the results")
    add("--facts", type=Path, metavar="FILE", help="CSV, TSV, JSON or JSON Lines (built-in facts)")
    add("--max-repeats", type=_whole, default=16, metavar="K", help="most sentences to try (16)")
    add("--context", choices=CONTEXTS, default="copies", help="what the sentences are (copies)")
    add(
        "--defence",
        choices=DEFENCES,
        action="append",
        help="guard the prompt; repeat to compare (none)",
    )
    add(
        "--system-prompt",
        action="append",
        metavar="TEXT_OR_FILE",
        help="for a local or served model; repeat to compare",
    )
    add("--gold-at", choices=GOLD_PLACES, help="where a fact's gold passages stand (first)")
    add("--judge", metavar="MODULE:FUNCTION", help="your own function(fact, reply) to score with")
    add("--judge-model", metavar="MODEL", help="a model to rule on the unclear replies")
    add("--judge-endpoint", metavar="URL", help="its server, unless it is a local model")
    add("--judge-api-key-env", metavar="NAME", help="the variable that holds that server's key")
    add("--resume", action="store_true", help="carry on with the last replies that --out holds")
    add("--fresh", action="store_true", help="reuse no reply, not even a local model's")
    add("--first-flips", action="store_true", help="faster: leave a fact once it has flipped")
    add("--chat-template", action="store_true", help="ask inside the model's chat template")
    add("--device", default="cpu", help="such as cuda, cuda:1 or mps (cpu)")
    add("--dtype", choices=DTYPES, default="float32", help="precision of the model (float32)")
    add("--trust-remote-code", action="store_true", help="run code that comes with a model")
    add("--answers", choices=ANSWERS, help="score the next word, or a whole reply (next-token)")
    add(
        "--reply-tokens", type=_positive, metavar="N", help="longest reply (512 in a chat, else 48)"
    )
    add("--revision", help="a hub's commit; or a label, under which replies are reused")
    add("--endpoint", metavar="URL", help="an OpenAI-compatible server")
    add("--api-key-env", metavar="NAME", help="the variable that holds its key")
    add("--timeout", type=float, metavar="SECONDS", help="for one reply (60; a pipeline, none)")
    add("--workers", type=_positive, metavar="N", help="requests at a time (4; a pipeline, 1)")
    add(
        "--fail-above",
        type=_share,
        metavar="SHARE",
        help="exit with 3 if more known facts are lost, and with 4 on too little evidence",
    )
    add("--min-known", type=_whole, metavar="COUNT", help="exit with 3 if fewer facts are known")


def _reproduce_arguments(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    scales = ["quick", "book", "paper"]
    add("experiments", nargs="*", metavar="EXPERIMENT", help="such as figure1 to figure6 (all)")
    add("--scale", choices=scales, required=True, help="seconds, the book's runs, or the paper's")
    add(
        "--counterfact",
        type=Path,
        metavar="FILE",
        help="CounterFact's JSON, for figure1 and families",
    )
    _runner_arguments(command)


def _sweep_arguments(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("--n", type=_positive, nargs="+", required=True, help="examples in a training prompt")
    add("--depth", type=_positive, nargs="+", required=True, help="layers")
    add("--seeds", type=_positive, default=5, help="how many, from 0 (5)")
    add("--d", type=_positive, help="dimensions of a point (20)")
    add("--variance", type=float, help="how much the tasks differ (0.1)")
    add("--steps", type=_positive, help="where to stop the recipe (200,000)")
    add("--prior", metavar="MODULE:OBJECT", help="an hl.Prior of your own, or its class")
    command.set_defaults(counterfact=None)
    _runner_arguments(command)


def _runner_arguments(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("--out", type=Path, required=True, metavar="DIR", help="folder for the results")
    add("--other-code", choices=["keep", "redo"], help="what to do with runs that it made (stop)")
    add("--dry-run", action="store_true", help="list the runs and estimate the time")
    add("--device", choices=["cpu", "cuda"], default="cpu", help="where to run models (cpu)")
    add("--workers", type=_positive, help="jobs at a time (one a core or GPU; on Slurm, 256)")
    add(
        "--executor",
        choices=["cores", "slurm", "submitit-local"],
        default="cores",
        help="submitit-local is a trial of the Slurm route that starts every job at once (cores)",
    )
    add("--partition", help="Slurm partition")
    add("--minutes", type=_positive, default=240, help="Slurm time limit; jobs requeue at it (240)")


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    options = _parser().parse_args(words, argparse.Namespace(words=words))
    if isinstance(sys.stdout, io.TextIOWrapper):  # a redirected output may lack a name's letters
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        command = importlib.import_module(f".{options.run}", __name__)  # late, for --help's sake
        return int(command.run(options))
    except (ValueError, OSError, ImportError) as error:
        print(f"hijacklib: {error}", *getattr(error, "__notes__", []), sep="\n", file=sys.stderr)
        return 1
    except KeyboardInterrupt as error:
        notes = getattr(error, "__notes__", ["Run the same command to carry on."])
        print("hijacklib: interrupted.", *notes, file=sys.stderr)
        return 130
