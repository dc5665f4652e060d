"""Find and merge the BIDS sidecars that apply to an image."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from xstmix.inputs.text import decode
from xstmix.io.locations import Location
from xstmix.io.names import parse_bids, stem_of


@dataclass(frozen=True)
class Sidecar:
    """The merged fields, and the file that each came from."""

    fields: dict[str, Any] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)


def read_sidecar(image: Location) -> Sidecar:
    """Merge the image's own JSON file over those that it inherits."""
    merged = Sidecar()
    own = Location(image.url.removesuffix(Path(image.url).name) + stem_of(image.url) + ".json", image.options)
    inherited = [Location(str(path)) for path in _inherited(Path(image.url))] if image.is_local else []
    for location in [*inherited, *([own] if own.exists() else [])]:
        fields = {key: value for key, value in _read(location).items() if value is not None}
        merged.fields.update(fields)
        merged.files.update(dict.fromkeys(fields, location.url))
    return merged


def _inherited(image: Path) -> list[Path]:
    """Sidecars with the image's suffix and some of its entities, from the dataset's root down."""
    entities, suffix = parse_bids(stem_of(image.name)) or ({}, "")
    if not entities:
        return []
    folders = list(image.parents)
    root = next((n for n, folder in enumerate(folders) if (folder / "dataset_description.json").is_file()), 0)
    found = []
    for folder in folders[root::-1]:
        for path in sorted(folder.glob(f"*{suffix}.json"), key=lambda path: (path.name.count("_"), path.name)):
            parsed = parse_bids(path.stem)
            if parsed and parsed[1] == suffix and parsed[0].items() <= entities.items():
                found.append(path)
    return found


def _read(location: Location) -> dict[str, Any]:
    with location.open() as file:
        text = decode(file.read(), location)
    try:
        fields = json.loads(text)
    except json.JSONDecodeError as error:
        raise ValueError(f"The sidecar {location} is not valid JSON: {error}. Correct it.") from None
    if not isinstance(fields, dict):
        raise ValueError(f"The sidecar {location} must hold a JSON object, found a {type(fields).__name__}.")
    return fields
