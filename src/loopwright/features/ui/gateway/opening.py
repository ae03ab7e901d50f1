"""Opens the page in the owner's browser."""

import contextlib
import html
import os
import sys
import tempfile
import threading
import webbrowser
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def opened_in_a_browser(link: str) -> Iterator[None]:
    """Every user can read a program's arguments, so the browser gets a private file that holds the link."""
    with tempfile.NamedTemporaryFile("w", prefix="loopwright-", suffix=".html") as file:
        file.write(f'<meta http-equiv="refresh" content="0;url={html.escape(link)}">')
        file.flush()
        # With no desktop, Python would start a text browser in this terminal.
        if sys.platform == "darwin" or os.environ.keys() & {"DISPLAY", "WAYLAND_DISPLAY"}:
            threading.Thread(target=webbrowser.open, args=[Path(file.name).as_uri()], daemon=True).start()
        yield
