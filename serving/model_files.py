"""The files that make up a model, as the registry copies and checks them."""

import hashlib
import shutil
from pathlib import Path

# What else lies in a model's folder is not part of the model.
PARTS = ("saved_model.pb", "fingerprint.pb", "variables/*", "assets/*", "assets.extra/*")


def copy(model_dir: Path, target: Path) -> None:
    for file in _files(model_dir):
        (target / file).parent.mkdir(parents=True, exist_ok=True)
        # Not its mode: the server may be another user.
        shutil.copyfile(model_dir / file, target / file)


def checksum(model_dir: Path) -> str:
    digest = hashlib.sha256()
    for file in _files(model_dir):
        with (model_dir / file).open("rb") as content:
            digest.update(bytes(file) + hashlib.file_digest(content, "sha256").digest())
    return digest.hexdigest()[:32]


def _files(model_dir: Path) -> list[Path]:
    files = (file for part in PARTS for file in model_dir.glob(part))
    # File managers drop hidden files into any folder that they show.
    return sorted(f.relative_to(model_dir) for f in files if f.is_file() and f.name[0] != ".")
