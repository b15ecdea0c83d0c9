"""report.html: a viewer, the run's numbers and what they promise, in one offline file."""

import base64
import hashlib
from pathlib import Path

from .contents import Report
from .rendering import read_template, render_template
from .viewer_data import ViewerData
from .window import PRESETS

__all__ = ["Report", "write_page"]

NEUTRAL_TITLE = "CT posterior report"

_STYLES = ("page.css", "viewer.css")
_SCRIPTS = (
    *("decode.js", "region_statistics.js", "scan.js", "planes.js", "state.js", "viewport.js"),
    *("panels.js", "readout.js", "window.js", "samples.js", "pointer.js", "keyboard.js"),
    "viewer.js",
)
"""Concatenated in this order into one module, whose scope they share."""


def write_page(path: Path, report: Report) -> None:
    style, script = ("\n".join(map(read_template, names)) for names in (_STYLES, _SCRIPTS))
    render_template(
        "page.html",
        path,
        report=report,
        title=report.title.strip() or NEUTRAL_TITLE,
        viewer=ViewerData(report),
        presets=PRESETS,
        style=style,
        script=script,
        policy=_build_policy(style, script),
    )


def _build_policy(style: str, script: str) -> str:
    """Allows the page's own style and script, by hash, and no request of any kind."""
    style_hash, script_hash = (
        base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
        for text in (style, script)
    )
    return (
        "default-src 'none'; base-uri 'none'; form-action 'none'; "
        f"style-src 'sha256-{style_hash}'; script-src 'sha256-{script_hash}'"
    )
