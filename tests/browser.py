"""Open a page in headless Chromium, with no network, and see what it made of it."""

import html
import json
import os
import re
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest

# The page runs no script of its own, so it is measured from a frame around it.
PROBE = """<!doctype html><meta charset="utf-8"><body style="margin:0">
<iframe src="{url}" style="border:0;width:{width}px;height:{height}px;display:block"></iframe>
<script>
onload = () => {{
  const page = frames[0].document, root = page.documentElement;
  document.body.dataset.seen = JSON.stringify({{
    title: page.title,
    text: page.body.innerText,
    images: [...page.images].map(image => image.naturalWidth),
    videos: [...page.querySelectorAll("video")].map(video => video.duration || 0),
    scripts: page.scripts.length,
    outside: [...page.querySelectorAll("[src], link[href]")]
      .map(element => element.src || element.href).filter(url => !url.startsWith("data:")),
    overflows: root.scrollWidth > root.clientWidth,
  }});
}};
</script>"""
FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --allow-file-access-from-files --hide-scrollbars"
)


@dataclass(frozen=True)
class Page:
    title: str
    text: str  # as shown
    images: list[int]  # each one's width, which is 0 if it could not be decoded
    videos: list[float]  # each one's seconds, likewise
    scripts: int
    outside: list[str]  # what the page would load from anywhere but itself
    overflows: bool  # whether it is wider than the window


def open_page(path, width=1200, height=900, screenshot=None):
    """Skips the test if there is no Chromium, or fails it under DQN_REQUIRE_TOOLS=1."""
    names = ("chromium", "chromium-browser", "google-chrome")
    chromium = next(filter(None, map(shutil.which, names)), None)
    if not chromium:
        give_up = pytest.fail if os.environ.get("DQN_REQUIRE_TOOLS") == "1" else pytest.skip
        give_up("Chromium is not on PATH")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        probe = Path(scratch, "probe.html")
        url = Path(path).absolute().as_uri()
        probe.write_text(PROBE.format(url=url, width=width, height=height))
        command = [chromium, *FLAGS.split(), f"--user-data-dir={scratch}/profile", "--dump-dom"]
        command += ["--host-resolver-rules=MAP * ~NOTFOUND", f"--window-size={width},{height}"]
        command += ["--no-sandbox"] if os.geteuid() == 0 else []
        command += [f"--screenshot={screenshot}"] if screenshot else []
        done = subprocess.run(
            [*command, probe.as_uri()], capture_output=True, text=True, timeout=180
        )
    seen = re.search(r'data-seen="([^"]*)"', done.stdout)
    assert seen, done.stderr
    return Page(**json.loads(html.unescape(seen[1])))
