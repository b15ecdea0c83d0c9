"""Headless Chromium and Firefox, driven over WebDriver BiDi on a loopback port of their own."""

import base64
import json
import os
import re
import shutil
import signal
import subprocess
import time
import urllib.request
from contextlib import ExitStack

from websockets.sync.client import connect

TIMEOUT_S = 60
PROGRAMS = {"chromium": ("chromium", "chromedriver"), "firefox": ("firefox-esr",)}
KEYS = {
    **{"Tab": "\ue004", "Shift": "\ue008", "Control": "\ue009", "Escape": "\ue00c"},
    **{"PageUp": "\ue00e", "PageDown": "\ue00f", "Backspace": "\ue003"},
    **{"Left": "\ue012", "Up": "\ue013", "Right": "\ue014", "Down": "\ue015"},
}
CHROMIUM_FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--remote-debugging-pipe",
    *["--no-sandbox"] * (os.geteuid() == 0),  # Chromium does not start as root otherwise.
]
FIREFOX_PREFERENCES = {"network.dns.disabled": True, "general.smoothScroll": False}


class Browser:
    def __init__(self, name, directory):
        self.name, self.events, self._command_count = name, [], 0
        with ExitStack() as self._resources:
            start = self._start_chromium if name == "chromium" else self._start_firefox
            start(directory)
            self._context = self._call("browsingContext.getTree")["contexts"][0]["context"]
            self._call("session.subscribe", events=["log.entryAdded", "network.beforeRequestSent"])
            self._resources = self._resources.pop_all()

    def close(self):
        self._resources.close()

    def _start_chromium(self, directory):
        port = self._spawn(["chromedriver", "--port=0"], directory, r"successfully on port (\d+)\.")
        flags = [*CHROMIUM_FLAGS, f"--user-data-dir={directory / 'profile'}"]
        options = {"binary": shutil.which("chromium"), "args": flags}
        capabilities = {"alwaysMatch": {"webSocketUrl": True, "goog:chromeOptions": options}}
        body = json.dumps({"capabilities": capabilities}).encode()
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://127.0.0.1:{port}/session", body, TIMEOUT_S) as response:
            self._connect(json.load(response)["value"]["capabilities"]["webSocketUrl"])

    def _start_firefox(self, directory):
        lines = (f"user_pref({json.dumps(item)[1:-1]});\n" for item in FIREFOX_PREFERENCES.items())
        (directory / "user.js").write_text("".join(lines))
        command = ["firefox-esr", "--headless", "--no-remote", "--profile", str(directory)]
        url = self._spawn([*command, "--remote-debugging-port=0"], directory, r"on (ws://\S+)\n")
        self._connect(f"{url}/session")
        self._call("session.new", capabilities={})

    def _spawn(self, command, directory, pattern):
        """Starts a process group, and returns the group of `pattern` in its output."""
        log_path = directory / "output.log"
        with log_path.open("w") as log:
            process = subprocess.Popen(
                command,
                stdout=log,
                stderr=log,
                env=os.environ | {"HOME": str(directory)},
                start_new_session=True,
            )
        self._resources.callback(process.wait)
        self._resources.callback(os.killpg, process.pid, signal.SIGKILL)
        deadline = time.monotonic() + TIMEOUT_S
        while not (match := re.search(pattern, log_path.read_text())):
            assert time.monotonic() < deadline, log_path.read_text()
            time.sleep(0.05)
        return match[1]

    def _connect(self, url):
        connection = connect(url, proxy=None, max_size=None, max_queue=None, ping_interval=None)
        self._socket = self._resources.enter_context(connection)

    def _call(self, method, **parameters):
        self._command_count += 1
        command = {"id": self._command_count, "method": method, "params": parameters}
        self._socket.send(json.dumps(command))
        while (message := json.loads(self._socket.recv(TIMEOUT_S))).get("id") != command["id"]:
            self.events.append(message)
        assert message["type"] == "success", message
        return message["result"]

    def list_events(self, method):
        return [event["params"] for event in self.events if event.get("method") == method]

    def set_viewport(self, width, height):
        viewport = {"width": width, "height": height}
        self._call("browsingContext.setViewport", context=self._context, viewport=viewport)

    def open(self, path):
        self.events.clear()
        url = path.as_uri()
        self._call("browsingContext.navigate", context=self._context, url=url, wait="complete")
        self.wait_until_idle()

    def navigate_back(self):
        self._call("browsingContext.traverseHistory", context=self._context, delta=-1)

    def wait_for_page(self, name):
        """Waits for a navigation that the page has started, during which scripts can fail."""
        condition = f"location.pathname.endsWith('{name}') && document.readyState == 'complete'"
        deadline = time.monotonic() + TIMEOUT_S
        while True:
            try:
                assert self.evaluate(condition), f"{name} did not load."
                return self.wait_until_idle()
            except AssertionError:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.05)

    def evaluate(self, expression):
        result = self._call(
            "script.evaluate",
            expression=f"(async () => JSON.stringify(await ({expression}) ?? null))()",
            target={"context": self._context},
            awaitPromise=True,
        )
        assert result["type"] == "success", result
        return json.loads(result["result"]["value"])

    def evaluate_on(self, selector, expression):
        """Evaluates the expression with the selected element as `e`."""
        return self.evaluate(
            f"(e => ({expression}))(document.querySelector({json.dumps(selector)}))"
        )

    def wait_until(self, condition):
        self.evaluate(f"""new Promise(resolve => {{
            const poll = () => ({condition}) ? resolve() : setTimeout(poll, 5);
            poll();
        }})""")

    def wait_until_idle(self):
        self.wait_until("!document.querySelector('[aria-busy=true]')")

    def get_texts(self, selector):
        """Returns the text of the matching elements, whether they are visible or not."""
        elements = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return self.evaluate(f"{elements}.map(e => e.textContent)")

    def get_text(self, selector):
        """Returns the text of one element, which must be visible unless it is empty."""
        return self.evaluate_on(selector, "e.checkVisibility() ? e.innerText.trim() : ''")

    def get_box(self, selector):
        return self.evaluate_on(selector, "e.getBoundingClientRect().toJSON()")

    def get_point(self, selector, x=0.5, y=0.5):
        """Returns the viewport coordinates of fractions of the element's width and height."""
        box = self.get_box(selector)
        return {"x": round(box["x"] + x * box["width"]), "y": round(box["y"] + y * box["height"])}

    def set_value(self, selector, value):
        event = "new Event('input')"
        self.evaluate_on(selector, f"e.value = {json.dumps(value)}, e.dispatchEvent({event})")
        self.wait_until_idle()

    def _perform(self, *sources, modifier=None):
        def perform(actions):
            self._call("input.performActions", context=self._context, actions=actions)

        def set_modifier(action):
            if modifier:
                key = {"type": action, "value": KEYS[modifier]}
                perform([{"type": "key", "id": "keyboard", "actions": [key]}])

        set_modifier("keyDown")
        perform(sources)
        set_modifier("keyUp")

    def move_mouse(self, point):
        self._perform(_build_pointer("mouse", 0, [{"type": "pointerMove", **point}]))

    def drag(self, *paths, pointer_type="mouse", modifier=None):
        """Presses one pointer for each path, and releases it at the path's last point."""
        sources = []
        for index, path in enumerate(paths):
            first, *moves = ({"type": "pointerMove", **point} for point in path)
            down, up = ({"type": name, "button": 0} for name in ("pointerDown", "pointerUp"))
            sources.append(_build_pointer(pointer_type, index, [first, down, *moves, up]))
        self._perform(*sources, modifier=modifier)

    def click(self, selector):
        self.evaluate_on(selector, "e.scrollIntoView({block: 'nearest', inline: 'nearest'})")
        self.drag([self.get_point(selector)])

    def scroll_wheel(self, point, distance, modifier=None):
        action = {"type": "scroll", "deltaX": 0, "deltaY": distance, **point}
        self._perform({"type": "wheel", "id": "wheel", "actions": [action]}, modifier=modifier)

    def press_keys(self, *keys, modifier=None):
        actions = [
            {"type": action, "value": KEYS.get(key, key)}
            for key in keys
            for action in ("keyDown", "keyUp")
        ]
        self._perform({"type": "key", "id": "keyboard", "actions": actions}, modifier=modifier)
        self.wait_until_idle()

    def count_accessible_nodes(self, role, name):
        locator = {"type": "accessibility", "value": {"role": role, "name": name}}
        found = self._call("browsingContext.locateNodes", context=self._context, locator=locator)
        return len(found["nodes"])

    def save_screenshot(self, path, origin="viewport"):
        shot = self._call("browsingContext.captureScreenshot", context=self._context, origin=origin)
        path.write_bytes(base64.b64decode(shot["data"]))


def _build_pointer(pointer_type, index, actions):
    return {
        "type": "pointer",
        "id": f"{pointer_type}{index}",
        "parameters": {"pointerType": pointer_type},
        "actions": actions,
    }
