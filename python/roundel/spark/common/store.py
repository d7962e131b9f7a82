"""Where estimators keep their data and checkpoints. The driver and all executors must reach it."""

import os
import posixpath
import secrets
from collections.abc import Callable, Mapping
from typing import Any

import fsspec
import pyarrow.dataset
import pyarrow.parquet as pq


class Store:
    """Anything that fsspec can open: `prefix_path` is a folder or a URL."""

    def __init__(
        self,
        prefix_path: str | os.PathLike[str],
        train_path: str | None = None,
        val_path: str | None = None,
        test_path: str | None = None,
        runs_path: str | None = None,
        save_runs: bool = True,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        self.prefix_path = self._absolute(prefix_path)
        self.storage_options = dict(storage_options or {})
        self._train_path = self._place(train_path, "intermediate_train_data")
        self._val_path = self._place(val_path, "intermediate_val_data")
        self._test_path = self._place(test_path, "intermediate_test_data")
        self._runs_path = self._place(runs_path, "runs")
        self._save_runs = save_runs

    @staticmethod
    def create(prefix_path: str | os.PathLike[str], *args: Any, **kwargs: Any) -> "Store":
        path = os.fspath(prefix_path)
        if path.startswith("hdfs://"):
            return HDFSStore(path, *args, **kwargs)
        is_dbfs = "DATABRICKS_RUNTIME_VERSION" in os.environ and path.startswith(
            ("dbfs:/", "/dbfs", "file:///dbfs")
        )
        return (DBFSLocalStore if is_dbfs else FilesystemStore)(path, *args, **kwargs)

    @property
    def fs(self) -> Any:
        return fsspec.core.url_to_fs(self.prefix_path, **self.storage_options)[0]

    def get_localized_path(self, path: str) -> str:
        """As `fs` names it."""
        return str(self.fs._strip_protocol(path))

    def get_train_data_path(self, idx: int | None = None) -> str:
        return _numbered(self._train_path, idx)

    def get_val_data_path(self, idx: int | None = None) -> str:
        return _numbered(self._val_path, idx)

    def get_test_data_path(self, idx: int | None = None) -> str:
        return _numbered(self._test_path, idx)

    def get_runs_path(self) -> str:
        return self._runs_path

    def get_run_path(self, run_id: str) -> str:
        if not isinstance(run_id, str) or {"", ".", ".."} & set(run_id.split("/")):
            raise ValueError(f"run_id names a folder within {self._runs_path}, which {run_id!r} does not")
        return posixpath.join(self._runs_path, run_id)

    def get_checkpoint_filename(self) -> str:
        return "checkpoint"

    def get_checkpoint_path(self, run_id: str) -> str | None:
        return (
            posixpath.join(self.get_run_path(run_id), self.get_checkpoint_filename())
            if self._save_runs
            else None
        )

    def get_checkpoints(self, run_id: str, suffix: str = ".ckpt") -> list[str]:
        return [path for path in self.fs.find(self.get_run_path(run_id)) if path.endswith(suffix)]

    def get_logs_path(self, run_id: str) -> str | None:
        return posixpath.join(self.get_run_path(run_id), "logs") if self._save_runs else None

    def saving_runs(self) -> bool:
        return self._save_runs

    def exists(self, path: str) -> bool:
        self.fs.invalidate_cache()
        return bool(self.fs.exists(path))

    def read(self, path: str) -> bytes:
        with self.fs.open(path, "rb") as file:
            return bytes(file.read())

    def write(self, path: str, data: bytes) -> None:
        """A file that is there stays whole until the new one is."""
        draft = self.draft_for(path)
        with self.fs.open(draft, "wb") as file:
            file.write(data)
        self.fs.mv(draft, path)

    def write_text(self, path: str, text: str) -> None:
        self.write(path, text.encode())

    def draft_for(self, path: str) -> str:
        """A path beside it that readers of Parquet pass over. Its folder is made."""
        folder = posixpath.dirname(path)
        self.fs.makedirs(folder, exist_ok=True)
        return posixpath.join(folder, f".draft-{secrets.token_hex(8)}")

    def is_parquet_dataset(self, path: str) -> bool:
        try:
            return bool(self.arrow_dataset(path).files)
        except (OSError, ValueError):
            return False

    def get_parquet_dataset(self, path: str) -> Any:
        self.fs.invalidate_cache()
        return pq.ParquetDataset(self.get_localized_path(path), filesystem=self.fs)

    def arrow_dataset(self, path: str) -> Any:
        """Unlike a ParquetDataset, it has `files` and fragments before pyarrow 11 too."""
        self.fs.invalidate_cache()
        return pyarrow.dataset.dataset(self.get_localized_path(path), filesystem=self.fs)

    def sync_fn(self, run_id: str) -> Callable[[str], None]:
        """Gives a function that copies what is in a local folder into the run's."""
        target = self.get_run_path(run_id)
        return lambda folder: self.fs.put(os.path.join(folder, ""), f"{target}/", recursive=True)

    def _absolute(self, path: str | os.PathLike[str]) -> str:
        """Executors have other working directories."""
        text = os.fspath(path)
        return text if "://" in text else os.path.abspath(text.removeprefix("file:"))

    def _place(self, given: str | None, default: str) -> str:
        return self._absolute(given) if given else posixpath.join(self.prefix_path, default)


def _numbered(path: str, index: int | None) -> str:
    return path if index is None else f"{path}.{index}"


class FilesystemStore(Store):
    pass


class LocalStore(FilesystemStore):
    """A folder that every host has mounted."""


class DBFSLocalStore(FilesystemStore):
    """Databricks' file system, through its mount at /dbfs."""

    def _absolute(self, path: str | os.PathLike[str]) -> str:
        text = os.fspath(path).removeprefix("file://")
        return super()._absolute("/dbfs/" + text.removeprefix("dbfs:") if text.startswith("dbfs:") else text)


class HDFSStore(FilesystemStore):
    """Through pyarrow, which needs libhdfs. The keywords are Store's and its HadoopFileSystem's.

    By position come `host`, `port`, `user` and `kerb_ticket`; or Store's arguments, told by their slashes.
    """

    def __init__(self, prefix_path: str, *args: Any, **kwargs: Any) -> None:
        names = ("host", "port", "user", "kerb_ticket", "extra_conf")
        options = {name: kwargs.pop(name) for name in names if name in kwargs}
        if any(each is not None and not _is_path(each) for each in args[:3]):
            options, args = _connection(*args, **options), ()
        super().__init__(prefix_path, *args, **kwargs)
        self.storage_options |= {name: value for name, value in options.items() if value is not None}

    def _absolute(self, path: str | os.PathLike[str]) -> str:
        text = os.fspath(path)
        return text if "://" in text else f"hdfs://{posixpath.join('/', text)}"


def _is_path(value: object) -> bool:
    """hdfs://node:8020 is a host."""
    return "/" in str(value).rpartition("://")[2]


def _connection(
    host: str | None = None,
    port: int | None = None,
    user: str | None = None,
    kerb_ticket: str | None = None,
    *,
    extra_conf: Mapping[str, str] | None = None,
) -> dict[str, Any]:
    if _is_path(host) or not (port is None or str(port).isdecimal()) or _is_path(user):
        raise ValueError(
            f"HDFSStore takes a host, a port and a user by position, which {host!r}, {port!r} and {user!r} "
            "are not; give paths by name, as in train_path='train'"
        )
    return {"host": host, "port": port, "user": user, "kerb_ticket": kerb_ticket, "extra_conf": extra_conf}
