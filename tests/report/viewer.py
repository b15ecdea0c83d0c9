"""The report's viewer in a browser, as a reader sees and operates it."""

import re

import numpy as np
import pytest

MEAN_FRAME = "[data-key=mean] .frame"


def parse_numbers(text):
    return [float(number) for number in re.findall(r"-?\d+(?:\.\d+)?", text.replace("−", "-"))]


class Viewer:
    def __init__(self, browser):
        self.browser = browser

    def get_pixel_point(self, row, column, key="mean"):
        """Returns the viewport coordinates of a pixel's centre, under any zoom."""
        selector = f"[data-key={key}] .map"
        height, width = self.browser.evaluate_on(selector, "[e.height, e.width]")
        return self.browser.get_point(selector, (column + 0.5) / width, (row + 0.5) / height)

    def hover(self, row, column, key="mean"):
        self.browser.move_mouse(self.get_pixel_point(row, column, key))

    def drag(self, *pixels, **options):
        """Presses on the first (row, column) and releases on the last."""
        self.browser.drag([self.get_pixel_point(*pixel) for pixel in pixels], **options)

    def wait_for_section(self, number):
        self.browser.wait_until(f"document.getElementById('slice-number').innerText == {number}")
        self.browser.wait_until_idle()

    def read_canvas(self, key):
        """Returns the RGB values of a panel, of shape (rows, columns, 3)."""
        height, data = self.browser.evaluate_on(
            f"[data-key={key}] .map",
            "[e.height, [...e.getContext('2d').getImageData(0, 0, e.width, e.height).data]]",
        )
        return np.reshape(data, (height, -1, 4))[..., :3]

    def read_region(self):
        fields = "[...e.querySelectorAll('[data-field]')].map(f => [f.dataset.field, f.innerText])"
        return self.browser.evaluate_on(
            "#region", f"e.hidden ? null : Object.fromEntries({fields})"
        )

    def read_values(self):
        """Returns the text of each panel's value at the cursor."""
        panels = "[...e.children].map(f => [f.dataset.key, f.querySelector('.value').innerText])"
        return dict(self.browser.evaluate_on("#panels", panels))

    def assert_cursor(self, slice_number, row, column, maps, sample=0):
        position = self.browser.get_text("#position").partition(" · ")[0]
        assert position == f"Slice {slice_number}, row {row}, column {column}"
        expected = {key: image[row, column] for key, image in maps.items()}
        expected["sample"] = expected[f"sample_{sample}"]
        expected["error"] = expected["mean"] - expected["truth"]
        for key, text in self.read_values().items():
            tolerance = {"std": 0.0501, "error": 1.001}.get(key, 0.501)
            assert parse_numbers(text) == pytest.approx([expected[key]], abs=tolerance), key

    def assert_image(self, key, hu, limits=(-160, 240)):
        low, high = limits
        grey = 255 * np.clip((hu - low) / (high - low), 0, 1)
        # Half an HU of rounding, one grey level from the colour table and one from its bytes.
        np.testing.assert_allclose(self.read_canvas(key)[..., 0], grey, atol=2 + 128 / (high - low))
