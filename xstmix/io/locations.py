"""Local paths and fsspec URLs behind one interface."""

import os
from dataclasses import dataclass, field
from typing import IO, Any

ZARR_MARKS = ("zarr.json", ".zgroup", ".zarray")


@dataclass(frozen=True)
class Location:
    """An absolute path, or a URL with the options of its file system."""

    url: str
    options: dict[str, Any] | None = field(default=None, repr=False, compare=False)

    @classmethod
    def of(cls, path: str | os.PathLike[str], options: dict[str, Any] | None = None) -> "Location":
        text = os.fspath(path).removeprefix("file://")
        # Links stay unresolved: in a DataLad dataset, names and sidecars belong to the link.
        return cls(text.rstrip("/") if "://" in text else os.path.abspath(os.path.expanduser(text)), options)

    def __str__(self) -> str:
        return self.url

    @property
    def is_local(self) -> bool:
        return "://" not in self.url

    def open(self) -> IO[bytes]:
        filesystem, path = self.resolve()
        return open(path, "rb") if self.is_local else filesystem.open(path, "rb")

    def exists(self) -> bool:
        filesystem, path = self.resolve()
        return bool(filesystem.exists(path))

    def version(self) -> tuple[int, str]:
        """The size in bytes, and a mark that changes when the file is rewritten."""
        filesystem, path = self.resolve()
        info = filesystem.info(os.path.realpath(path) if self.is_local else path)
        return info["size"], str(info.get("mtime") or info.get("ETag") or info.get("created"))

    def resolve(self) -> tuple[Any, str]:
        import fsspec

        if self.is_local:
            return fsspec.filesystem("file"), self.url
        return fsspec.url_to_fs(self.url, **(self.options or {}))
