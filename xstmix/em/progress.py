"""A progress bar that appears only once a job has run for a while."""

from typing import Any

from dask.callbacks import Callback
from tqdm import tqdm

_PATIENCE = 3.0  # seconds


class Progress(Callback):
    """Shows the stage, and the tasks done in its present pass. `show=None` waits before it appears."""

    def __init__(self, show: bool | None) -> None:
        super().__init__()
        self._bar = tqdm(
            total=1,
            disable=show is False,
            delay=0 if show else _PATIENCE,
            leave=False,
            miniters=0,
            bar_format="xstmix: {desc} {percentage:3.0f}%|{bar:20}| {elapsed}",
        )

    def begin(self, stage: str) -> None:
        self._bar.set_description_str(stage, refresh=False)
        self._bar.update(-self._bar.n)

    def _start_state(self, graph: Any, state: dict[str, Any]) -> None:
        self._bar.total = max(1, len(state["ready"]) + len(state["waiting"]))
        self._bar.update(-self._bar.n)

    def _posttask(self, *details: Any) -> None:
        self._bar.update()

    def close(self) -> None:
        self._bar.close()
