"""The state of a fit in a folder, such that a fit killed at any moment can go on.

Each round writes its π to a store of its own, then replaces `state.npz` in one step, then removes the old π.
"""

import hashlib
import io
import json
import zipfile
from dataclasses import replace

import fsspec
import numpy as np

from xstmix.blocks.store import Stored, check_room, located
from xstmix.em.state import State
from xstmix.maths.stored import FORMAT_VERSION, as_arrays, from_arrays
from xstmix.search.spec import Spec

_STATE, _PARTIAL, _PI = "state.npz", "state.npz.partial", "xstmix-prior-"


def _options(spec: Spec) -> dict[str, str]:
    """All that shapes the course of a fit. `max_iter` only says where it stops, so it may be raised."""
    return {
        name: hashlib.sha256(value.tobytes()).hexdigest() if isinstance(value, np.ndarray) else repr(value)
        for name, value in vars(spec).items()
        if name != "max_iter"
    }


class Checkpoint:
    def __init__(self, place: str, spec: Spec, state_bytes: int) -> None:
        """Read what is there, and refuse it if the options differ."""
        self.url, self._spec = located(place).rstrip("/"), spec
        self._files, self._path = fsspec.url_to_fs(self.url)
        self._saved: dict[str, np.ndarray] = {}
        self._data = ""
        self._files.invalidate_cache()
        names = self._names()
        if _STATE in names:
            self._open()
        elif others := [name for name in names if name != _PARTIAL and not name.startswith(_PI)]:
            raise FileExistsError(
                f"{self.url} is not a checkpoint: it holds {others[:3]}. Pass checkpoint= a new or empty folder."
            )
        check_room(self.url, state_bytes * (1 if self._saved else 2), "checkpoint")

    def _names(self) -> list[str]:
        listed = self._files.ls(self._path, detail=False) if self._files.exists(self._path) else []
        return [name.rstrip("/").rpartition("/")[2] for name in listed]

    def _refusal(self, reason: str) -> ValueError:
        return ValueError(f"The checkpoint in {self.url} {reason}. Remove it, or pass checkpoint= another folder.")

    def _open(self) -> None:
        try:
            self._saved = dict(np.load(io.BytesIO(self._files.cat_file(f"{self._path}/{_STATE}"))))
            self._manifest = json.loads(str(self._saved["manifest"]))
        except (zipfile.BadZipFile, EOFError, KeyError, ValueError) as error:
            raise self._refusal(f"is damaged ({error})") from error
        if self._manifest["format_version"] > FORMAT_VERSION:
            raise self._refusal(f"has format {self._manifest['format_version']}, which needs a newer xstmix")
        saved = self._manifest["options"]
        if changed := [name for name, value in _options(self._spec).items() if saved.get(name, value) != value]:
            raise self._refusal(f"comes from a fit with other options or frames ({', '.join(changed)})")

    def resume(self, shape: tuple[int, ...], checksum: int) -> State | None:
        """The saved state, if there is one, for data with this shape and checksum."""
        self._data = f"{shape} {checksum}"
        if not self._saved:
            return None
        saved, manifest = self._saved, self._manifest
        if manifest["data"] != self._data:
            raise self._refusal("comes from other data, or another mask")
        pi = Stored(f"{self.url}/{manifest['pi']}") if manifest["pi"] else None
        if pi is not None and not (manifest["pi"] in self._names() and pi.whole):
            raise self._refusal("has lost part of its prior")
        model = from_arrays(saved, self._spec.coupling)
        if self._spec.noise == "cluster":
            model = replace(model, variance=np.broadcast_to(model.variance, model.curves.shape))
        progress = tuple(manifest["objective"]), manifest["converged"], dict(manifest["scores"])
        return State(model, saved["sizes"], saved["misfit"], saved["errors"], pi, *progress)

    def place(self, iteration: int) -> str:
        """The store for π after so many rounds."""
        return f"{self.url}/{_PI}{iteration}.zarr"

    def save(self, state: State) -> None:
        pi = state.pi.url.rpartition("/")[2] if isinstance(state.pi, Stored) else None
        manifest = {
            "format_version": FORMAT_VERSION,
            "options": _options(self._spec),
            "data": self._data,
            "pi": pi,
            "objective": state.objective,
            "converged": state.converged,
            "scores": list(state.scores.items()),
        }
        arrays = as_arrays(state.model) | {"sizes": state.sizes, "misfit": state.misfit, "errors": state.errors}
        np.savez(buffer := io.BytesIO(), allow_pickle=False, manifest=json.dumps(manifest), **arrays)
        self._files.pipe_file(f"{self._path}/{_PARTIAL}", buffer.getvalue())
        self._files.mv(f"{self._path}/{_PARTIAL}", f"{self._path}/{_STATE}")
        self._files.invalidate_cache()
        for name in self._names():
            if name.startswith(_PI) and name != pi:
                self._files.rm(f"{self._path}/{name}", recursive=True)
