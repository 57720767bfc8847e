"""Every `sh` and `python` block of the manual runs. A `console` block is too long or needs more."""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from docs import settings_page
from serving.address import HOST, PORT

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page):
    return re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def end_group(process):
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)


def port_is_free():
    """The last page's server may take a moment to die."""
    for _ in range(50):
        with suppress(OSError), socket.create_server((HOST, PORT)):
            return True
        time.sleep(0.1)
    return False


@pytest.mark.parametrize("page", [*filter(blocks, PAGES)], ids=lambda page: page.name)
def test_what_a_page_shows_runs(page, tmp_path, monkeypatch):
    if not port_is_free():
        refuse = pytest.fail if os.environ.get("DQN_REQUIRE_TOOLS") else pytest.skip
        refuse(f"The manual uses port {PORT}, which is taken.")
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("DQN_HOME", raising=False)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    names = {}
    with ExitStack() as background:
        for language, code in blocks(page):
            if language == "python":
                exec(code, names)
                continue
            shell = subprocess.Popen(["bash", "-euc", code], start_new_session=True)
            background.callback(end_group, shell)
            assert shell.wait(timeout=300) == 0, code


def test_the_settings_page_is_the_schemas():
    assert (ROOT / "docs/settings.md").read_text() == settings_page.render(), "Run: make docs"


@pytest.mark.parametrize("page", [*PAGES, *ROOT.glob("C*.md")], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text()):
        assert (page.parent / target).exists(), target
