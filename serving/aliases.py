"""Names that TensorFlow can use for any folder."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# TensorFlow looks for weights by a glob pattern, and takes only paths that are UTF-8.
_MISREAD = re.compile(r"[*?\[\\\ud800-\udfff]")


@contextmanager
def plain_alias(folder: Path) -> Iterator[Path]:
    """`folder`, or a temporary link to it if TensorFlow would misread its path."""
    folder = folder.absolute()
    if not _MISREAD.search(str(folder)):
        yield folder
        return
    parent = "/tmp" if _MISREAD.search(tempfile.gettempdir()) else None
    with tempfile.TemporaryDirectory(prefix="dqn-", dir=parent) as temporary:
        link = Path(temporary, "folder")
        link.symlink_to(folder)
        yield link
