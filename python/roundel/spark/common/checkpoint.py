"""A run's checkpoint: a ZIP file of progress.json and of the framework's own part, `state`."""

import dataclasses
import io
import json
import zipfile
from dataclasses import dataclass, field
from typing import Any

from roundel.spark.common.store import Store

_FORMAT = 1


@dataclass
class Checkpoint:
    framework: str
    seed: int
    optimizer: str  # Its class.
    epoch: int = 0  # How many are done, in all fits.
    first_epoch: int = 0  # Of the fit that is under way. It is `epoch` once that is over.
    history: list[Any] = field(default_factory=list)  # An entry for each epoch.
    state: bytes = b""

    def write(self, store: Store, run_id: str) -> None:
        if (path := store.get_checkpoint_path(run_id)) is None:
            return
        progress = {"format": _FORMAT, **dataclasses.asdict(self)}
        data = io.BytesIO()
        with zipfile.ZipFile(data, "w") as archive:
            archive.writestr("state", progress.pop("state"))
            archive.writestr("progress.json", json.dumps(progress))
        store.write(path, data.getvalue())
        store.write_text(f"{store.get_logs_path(run_id)}/history.json", json.dumps(self.history))


def read(store: Store, run_id: str, framework: str) -> Checkpoint | None:
    path = store.get_checkpoint_path(run_id)
    if path is None or not store.exists(path):
        return None
    try:
        with zipfile.ZipFile(io.BytesIO(store.read(path))) as archive:
            progress = json.loads(archive.read("progress.json"))
            if (found := progress.pop("format")) != _FORMAT:
                raise ValueError(f"it has format {found}, which needs a later release")
            checkpoint = Checkpoint(**progress, state=archive.read("state"))
        if checkpoint.framework != framework:
            raise ValueError(f"it is that of a {checkpoint.framework} model")
    except (zipfile.BadZipFile, IsADirectoryError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"cannot resume from {path}: {error}. Move it away, or use another run_id") from None
    return checkpoint
