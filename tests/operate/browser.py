"""Debian's Chromium, driven through its DevTools pipe."""

import base64
import contextlib
import itertools
import json
import os
import subprocess

from tests.harness import eventually

_FLAGS = [
    "--headless",
    "--remote-debugging-pipe",
    "--no-sandbox",  # which cannot start as root; it opens nothing but the test's own page
    "--no-first-run",
    "--no-proxy-server",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--disable-extensions",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--disable-lcd-text",
    "--hide-scrollbars",
]


class Browser(contextlib.AbstractContextManager):
    """One tab. `events` has what it has reported since the last `open`."""

    def __init__(self, folder, *flags):
        # Chromium reads commands from descriptor 3, and answers on 4.
        command = ["sh", "-c", 'exec chromium "$@" 3<&0 4>&1 </dev/null >&2', "sh", *_FLAGS, *flags]
        with (folder / "chromium.log").open("w") as log:
            self._process = subprocess.Popen(
                [*command, f"--user-data-dir={folder / 'profile'}", "about:blank"],
                env=os.environ | {"HOME": str(folder)},  # where it finds the certificates that it trusts
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
            )
        self._numbers, self._unread, self._session, self.events = itertools.count(1), b"", {}, []
        tab = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", flatten=True, **tab)
        for domain in "Page", "Runtime", "Log", "Network":
            self.call(f"{domain}.enable")

    def __exit__(self, *_):
        with self._process:
            self._process.stdin.close()  # at which it quits

    def _receive(self):
        while b"\0" not in self._unread:
            piece = self._process.stdout.read1()
            assert piece, "Chromium has gone; see chromium.log"
            self._unread += piece
        message, self._unread = self._unread.split(b"\0", 1)
        return json.loads(message)

    def call(self, method, **params):
        number = next(self._numbers)
        command = {"id": number, "method": method, "params": params} | self._session
        self._process.stdin.write(json.dumps(command).encode() + b"\0")
        self._process.stdin.flush()
        while (message := self._receive()).get("id") != number:
            self.events.append(message)
        assert "error" not in message, message
        return message["result"]

    def evaluate(self, expression):
        answer = self.call("Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def emulate(self, width=1200, scheme="light", scale=1):
        size = {"width": width, "height": 800, "deviceScaleFactor": scale, "mobile": width < 600}
        self.call("Emulation.setDeviceMetricsOverride", **size)
        self.call("Emulation.setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": scheme}])

    def open(self, url, **look):
        self.call("Page.navigate", url="about:blank")
        self.emulate(**look)
        self.events.clear()
        self.call("Page.navigate", url=url)
        eventually(lambda: self.texts("#state") not in ([], ["connecting"]))

    def texts(self, selector):
        """Of each element that matches and is displayed."""
        return self.evaluate(
            f"[...document.querySelectorAll({json.dumps(selector)})]"
            ".filter((element) => element.checkVisibility()).map((element) => element.textContent)"
        )

    def wait_for(self, selector, texts):
        with contextlib.suppress(AssertionError):
            eventually(lambda: self.texts(selector) == texts)
        assert self.texts(selector) == texts

    def click(self, selector):
        self.evaluate(f"document.querySelector({json.dumps(selector)}).click()")

    def type(self, selector, text):
        """In place of what the field holds."""
        self.evaluate(f"for (const act of ['focus', 'select']) document.querySelector('{selector}')[act]()")
        self.call("Input.insertText", text=text)

    def reported(self, method):
        return [event["params"] for event in self.events if event.get("method") == method]

    def complaints(self):
        """Exceptions, failed loads and breaches of the page's policy."""
        logged = [params["entry"] for params in self.reported("Log.entryAdded")]
        return self.reported("Runtime.exceptionThrown") + [row for row in logged if row["level"] == "error"]

    def screenshot(self):
        """The whole page, as a PNG."""
        size = self.call("Page.getLayoutMetrics")["cssContentSize"]
        picture = self.call("Page.captureScreenshot", captureBeyondViewport=True, clip=size | {"scale": 1})
        return base64.b64decode(picture["data"])
