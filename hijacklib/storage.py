"""Versioned, checksummed files: JSON for results, safetensors for models and checkpoints.

A file appears whole or not at all, so a process may be killed at any moment.
"""

import contextlib
import hashlib
import json
import os
import platform
import shutil
import uuid
from importlib import metadata
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

FORMAT = 1
Record = dict[str, Any]


class UnreadableFile(ValueError):
    """A stored file is damaged, from a newer release, or made with other settings."""


def fingerprint(record: Record, tensors: dict[str, Tensor] | None = None) -> str:
    """A SHA-256 of the content, whatever its layout in a file."""
    digest = hashlib.sha256(json.dumps(record, sort_keys=True).encode())
    for name, tensor in sorted((tensors or {}).items()):
        digest.update(name.encode() + tensor.numpy().tobytes())
    return digest.hexdigest()


def _seal(record: Record, tensors: dict[str, Tensor] | None = None) -> Record:
    record = {"format": FORMAT, **record}
    return {**record, "checksum": fingerprint(record, tensors)}


def _unseal(path: Path, record: object, tensors: dict[str, Tensor] | None = None) -> Record:
    if not isinstance(record, dict) or not isinstance(record.get("format"), int):
        raise _damaged(path, "it has no format version")
    if record["format"] > FORMAT:
        raise UnreadableFile(
            f"{path} has format {record['format']}, and this release reads up to {FORMAT}; "
            "upgrade hijacklib"
        )
    if record.pop("checksum", None) != fingerprint(record, tensors):
        raise _damaged(path, "its content does not match its checksum")
    return record


def _damaged(path: Path, cause: object) -> UnreadableFile:
    return UnreadableFile(f"{path} is damaged ({cause}); restore it, or delete it and run again")


def require_settings(path: Path, record: Record, settings: Record) -> None:
    if record.get("settings") != settings:
        raise UnreadableFile(
            f"{path} was made with other settings ({record.get('settings')}); move it away"
        )


def write_whole(path: Path, data: bytes) -> None:
    write_together({path: data})


def write_together(files: dict[Path, bytes]) -> None:
    """Write all of the files, or leave each as it was and name the one that failed."""
    new = {path: path.with_name(f".{uuid.uuid4().hex}.partial") for path in files}
    old = {path: partial.with_suffix(".previous") for path, partial in new.items()}
    replaced: list[Path] = []
    try:
        for path, data in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            with new[path].open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            if len(files) > 1 and path.exists():
                shutil.copy2(path, old[path])
        for path in files:
            new[path].replace(path)
            replaced.append(path)
    except BaseException as error:
        for done in replaced if len(replaced) < len(files) else []:
            old[done].replace(done) if old[done].exists() else done.unlink()
        if isinstance(error, OSError):
            raise OSError(
                error.errno, f"Could not write ({error.strerror or error})", str(path)
            ) from error
        raise
    finally:
        for leftover in (*new.values(), *old.values()):
            with contextlib.suppress(OSError):
                leftover.unlink()


def write_result(path: str | Path, record: Record) -> None:
    """Save a result as JSON, a line for each top-level field."""
    write_whole(Path(path), result_bytes(record))


def result_bytes(record: Record) -> bytes:
    fields = (
        f"{json.dumps(name)}: {json.dumps(value, allow_nan=False)}"
        for name, value in _seal(record).items()
    )
    return ("{\n" + ",\n".join(fields) + "\n}\n").encode()


def read_result(path: str | Path) -> Record:
    """Open one result file, whatever settings made it."""
    try:
        record = json.loads(Path(path).read_bytes())
    except ValueError as error:
        raise _damaged(Path(path), error) from None
    return _unseal(Path(path), record)


def write_tensors(path: str | Path, tensors: dict[str, Tensor], record: Record) -> None:
    tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    header = {"hijacklib": json.dumps(_seal(record, tensors))}
    write_whole(Path(path), safetensors.torch.save(tensors, header))


def read_tensors(path: str | Path) -> tuple[dict[str, Tensor], Record]:
    try:
        with safetensors.safe_open(path, "pt") as file:
            tensors = {name: file.get_tensor(name).clone() for name in list(file.keys())}
            record = json.loads((file.metadata() or {}).get("hijacklib", "null"))
    except (safetensors.SafetensorError, ValueError) as error:
        raise _damaged(Path(path), error) from None
    return tensors, _unseal(Path(path), record, tensors)


def provenance(command: str, device: str = "cpu") -> Record:
    """The command, library versions and hardware to record beside a result."""
    libraries = ["hijacklib", "torch", "numpy", "scipy", "pandas"]
    versions = {"python": platform.python_version()} | {x: metadata.version(x) for x in libraries}
    hardware = {
        "processor": torch.cpu.get_capabilities().get("cpu_name", platform.machine()),
        "system": f"{platform.system()} {platform.machine()}",
        "cores": os.cpu_count(),
        "threads": torch.get_num_threads(),
        "gpu": torch.cuda.get_device_name() if device == "cuda" else None,
    }
    return {"command": command, "versions": versions, "hardware": hardware}
