"""FireWorks' own GUI, adapted to work offline."""

import re
import runpy
from pathlib import Path

from fireworks import LaunchPad
from flask import Flask, Response, send_file
from xstatic.pkg import jquery

_REPLACEMENTS = {
    "//code.jquery.com/jquery.min.js": "/jquery.js",
    '<hr class="myhrline">': '<div class="container"><a href="/campaign/">Campaign</a></div><hr>',
}
# FireWorks refers to an icon font that it does not ship.
_ICONS = """.fa { font-style: normal } .fa-plus:before { content: "+" }
.fa-minus:before { content: "-" } .fa-expand:before { content: "=" }"""


def create_fireworks_app(launchpad: LaunchPad) -> Flask:
    """Create a new app: the module's global one accepts no route after its first request."""
    app = runpy.run_module("fireworks.flask_site.app")["app"]
    app.lp = launchpad
    style = Path(app.static_folder, "css/flat-ui.css").read_text()
    styles = {
        "css/flat-ui.css": re.sub(r"@import url\(.*?\);", "", style),
        "font-awesome-4.0.3/css/font-awesome.css": _ICONS,
    }
    for name, text in styles.items():
        app.add_url_rule(f"/static/{name}", name, lambda t=text: Response(t, mimetype="text/css"))
    app.add_url_rule(
        "/jquery.js", "jquery", lambda: send_file(Path(jquery.BASE_DIR, "jquery.min.js"))
    )
    app.add_url_rule("/favicon.ico", "icon", lambda: ("", 204))

    @app.after_request
    def rewrite_external_links(response: Response) -> Response:
        if response.mimetype == "text/html" and not response.direct_passthrough:
            page = response.get_data(as_text=True)
            for original, replacement in _REPLACEMENTS.items():
                page = page.replace(original, replacement, 1)
            response.set_data(page)
        return response

    return app
