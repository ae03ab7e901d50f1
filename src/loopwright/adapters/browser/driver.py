"""A program for the sandbox. It starts a command, and takes screenshots of what that serves or draws.

The job arrives on standard input. The report leaves on standard output, signed with the job's key,
since the command runs beside this process and can write to the same pipe.
"""

import base64
import contextlib
import ctypes
import hmac
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

if TYPE_CHECKING:
    from playwright.sync_api import Browser, FloatRect, Page

_FLAGS = (
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
)
_TALLEST, _WIDEST = 16_000, 4000
_LARGEST_FILE = 20_000_000
_MOST_ERRORS = 30
_OUTPUT_BYTES = 1_000_000
_QUIET_MS = 5000
_PR_SET_DUMPABLE = 4


class CaptureError(Exception):
    """The code under test is at fault, and not the browser."""


class CaptureSession:
    def __init__(self, job: dict[str, Any], scratch: str) -> None:
        self.job, self.scene, self.scratch = job, job["scene"], scratch
        self.images: list[bytes] = []
        self.errors: list[str] = []
        self.log = Path(scratch, "log")
        self.log.touch()

    def run(self) -> None:
        # The browser comes first, so that all of it is loaded before any of the repository's code runs.
        with self._browser() if self.job["browser"] else contextlib.nullcontext() as browser:
            if browser and self.scene["serve"]:
                return self._serve(browser)
            try:
                return self._draw(browser)
            except OSError as error:
                raise CaptureError(f"the image cannot be replaced or read ({error.strerror})") from None

    @contextlib.contextmanager
    def _browser(self) -> Iterator["Browser"]:
        from playwright.sync_api import Error, sync_playwright

        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=self.job["browser"], args=_FLAGS)
            try:
                yield browser
            except Error as error:
                raise CaptureError(f"the page did not load ({error.message.splitlines()[0]})") from None
            finally:
                browser.close()

    @contextlib.contextmanager
    def _command(self, **variables: str) -> Iterator["subprocess.Popen[bytes]"]:
        with self.log.open("ab") as log:
            process = subprocess.Popen(
                ["bash", "--norc", "-c", self.job["script"]],
                cwd=self.job["folder"],
                env=self.job["environment"] | variables,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        try:
            yield process
        finally:
            with contextlib.suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL)

    def _draw(self, browser: "Browser | None") -> None:
        name, folder = self.scene["image"], Path(self.job["folder"])
        file = folder / name
        if not file.parent.resolve().is_relative_to(folder) or file.is_dir():
            raise CaptureError(f"{name} is a folder, or leads out of the repository")
        file.unlink(missing_ok=True)  # An older image proves nothing.
        file.parent.mkdir(parents=True, exist_ok=True)
        with self._command() as process:
            if status := process.wait(self.job["seconds"]):
                raise CaptureError(f"the command failed (exit status {status})")
        if file.is_symlink() or not file.is_file():
            raise CaptureError(f"the command did not write {name}")
        if file.stat().st_size > _LARGEST_FILE:
            raise CaptureError(f"{name} is over {_LARGEST_FILE:,} bytes")
        if not browser:
            self.images.append(file.read_bytes())
            return
        page = browser.new_page()
        page.set_content(f'<img src="data:image/svg+xml;base64,{_encoded(file.read_bytes())}">')
        if not page.evaluate("document.images[0].decode().then(() => true, () => false)"):
            raise CaptureError(f"{name} is not a valid SVG image")
        self.images.append(page.locator("img").screenshot())

    def _serve(self, browser: "Browser") -> None:
        port, seconds = self.scene["port"] or _free_port(), self.job["seconds"]
        if _listens(port):
            raise CaptureError(f"another program already listens on port {port}")
        with self._command(PORT=str(port)) as server:
            deadline = time.monotonic() + seconds
            while not _listens(port):
                if status := server.poll():  # A server that puts itself in the background exits with 0.
                    raise CaptureError(f"the server ended before it listened (exit status {status})")
                if time.monotonic() > deadline:
                    where = f"port {port}" if self.scene["port"] else "$PORT"
                    raise CaptureError(f"the server did not listen on {where} within {seconds:g} s")
                time.sleep(0.05)
            for viewport in self.scene["viewports"]:
                width, height = map(int, viewport.split("x"))
                page = browser.new_page(viewport={"width": width, "height": height}, reduced_motion="reduce")
                self._visit(page, f"http://localhost:{port}")
                page.close()

    def _visit(self, page: "Page", origin: str) -> None:
        from playwright.sync_api import TimeoutError

        def note(text: str, url: str = "") -> None:
            line = f"{text} {url}".replace(origin, "").strip()
            unasked = url == f"{origin}/favicon.ico"  # The browser asks for this by itself.
            if not unasked and line not in self.errors and len(self.errors) < _MOST_ERRORS:
                self.errors.append(line[:10_000])

        def console(kind: str, text: str) -> None:
            # The request handlers below already note a failed load.
            if kind == "error" and not text.startswith("Failed to load resource"):
                note(f"console error: {text}")

        page.on("console", lambda message: console(message.type, message.text))
        page.on("pageerror", lambda error: note(f"uncaught {error.name}: {error.message}"))
        page.on("requestfailed", lambda request: note(f"request failed ({request.failure}):", request.url))
        page.on("response", lambda got: note(f"HTTP {got.status}:", got.url) if got.status >= 400 else None)
        page.set_default_timeout(self.job["seconds"] * 1000)
        response = page.goto(origin + self.scene["path"])
        fault = f"the server answered HTTP {response.status}" if response and response.status >= 400 else ""
        if (ready := self.scene["ready"]) and not fault:
            try:
                page.wait_for_selector(ready)
            except TimeoutError:
                fault = f"`{ready}` did not appear within {self.job['seconds']:g} s"
        with contextlib.suppress(TimeoutError):  # A page that polls is never idle.
            page.wait_for_load_state("networkidle", timeout=_QUIET_MS)
        if urlsplit(page.url).hostname not in ("localhost", "127.0.0.1", "::1"):
            raise CaptureError("the page led away from the server")
        size = page.evaluate("[document.documentElement.scrollWidth, document.documentElement.scrollHeight]")
        if size[0] > _WIDEST or size[1] > _TALLEST:
            note(f"the page is {size[0]}x{size[1]} pixels, and is cut at {_WIDEST}x{_TALLEST}")
        clip: FloatRect = {"x": 0, "y": 0, "width": _WIDEST, "height": _TALLEST}
        self.images.append(page.screenshot(full_page=True, clip=clip, animations="disabled"))
        if fault:
            raise CaptureError(fault)


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def _listens(port: int) -> bool:
    with contextlib.suppress(OSError), socket.create_connection(("localhost", port), timeout=1):
        return True
    return False


def _encoded(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _tail(file: Path) -> bytes:
    with contextlib.suppress(OSError), file.open("rb") as stream:
        stream.seek(max(0, file.stat().st_size - _OUTPUT_BYTES))
        return stream.read(_OUTPUT_BYTES)
    return b""


def main() -> None:
    job = json.load(sys.stdin)
    os.ftruncate(0, 0)  # Other processes could read the key from that file.
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0)  # They could also read it from memory.
    sys.path += job["libraries"]
    job["folder"], job["environment"] = str(Path.cwd()), dict(os.environ) | job["environment"]
    with tempfile.TemporaryDirectory(prefix="shoot", ignore_cleanup_errors=True) as scratch:
        os.chdir(scratch)
        os.environ["HOME"] = scratch
        session, fault, trouble = CaptureSession(job, scratch), "", ""
        try:
            session.run()
        except CaptureError as error:
            fault = str(error)
        except subprocess.TimeoutExpired:
            fault = f"the command did not end within {job['seconds']:g} s"
        except Exception as error:
            trouble = str(error) or type(error).__name__
        found = {"images": list(map(_encoded, session.images)), "output": _encoded(_tail(session.log))}
    report = json.dumps(found | {"errors": session.errors, "fault": fault, "trouble": trouble})
    print(f"\n{hmac.new(job['key'].encode(), report.encode(), 'sha256').hexdigest()} {report}")


if __name__ == "__main__":
    main()
