"""Opens local pages in headless Chromium, and reads HTML back."""

import os
import shutil
import subprocess
import tempfile
from html.parser import HTMLParser

import pytest

_OFFLINE = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync"
)


def chromium(page, *flags):
    """What Chromium prints for a local file."""
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser"))), None)
    if program is None:
        pytest.skip("Chromium is not on PATH")
    # Chromium refuses to start its sandbox as root.
    as_root = ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        command = [program, *_OFFLINE.split(), *as_root, f"--user-data-dir={profile}", *flags]
        return subprocess.run(
            [*command, page.as_uri()], capture_output=True, check=True, timeout=180
        ).stdout.decode()


class Page(HTMLParser):
    """A page's tags and attributes, and the text and table rows within each element with an id."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.texts, self._rows = set(), [], {}, {}
        self._open, self.commands = [], []
        self.feed(html)

    def text(self, element):
        return " ".join(self.texts[element].split())

    def rows(self, element):
        return [[" ".join(cell.split()) for cell in row] for row in self._rows[element] if row]

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes += attrs
        if tag == "pre":
            self.commands.append("")
        if tag == "br":
            self.handle_data(" ")
        if tag not in ("br", "meta"):
            self._open.append((tag, dict(attrs).get("id")))
        for element in self._within():
            rows = self._rows.setdefault(element, [])
            if tag == "tr":
                rows.append([])
            elif tag == "td":
                rows[-1].append("")

    def handle_endtag(self, tag):
        assert self._open.pop()[0] == tag

    def handle_data(self, data):
        if self._open and self._open[-1][0] == "pre":
            self.commands[-1] += data
        for element in self._within():
            self.texts[element] = self.texts.get(element, "") + data
            if any(tag == "td" for tag, _ in self._open):
                self._rows[element][-1][-1] += data

    def _within(self):
        return [element for _, element in self._open if element]
