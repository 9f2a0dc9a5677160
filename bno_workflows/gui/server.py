"""The web server. Without a password it accepts only loopback requests."""

import logging
import secrets
import socket
from collections.abc import Callable
from pathlib import Path

from fireworks import LaunchPad
from flask import Flask, Response, request
from werkzeug.serving import make_server

from bno_workflows.campaign.session import Campaign, open_campaign
from bno_workflows.config import defaults
from bno_workflows.errors import BnoError
from bno_workflows.gui.fireworks_app import create_fireworks_app
from bno_workflows.gui.routes import create_campaign_blueprint
from bno_workflows.utils.arguments import validate_integer
from bno_workflows.utils.network import is_loopback

USERNAME = "bno"
_SECURITY_POLICY = "default-src 'self' 'unsafe-inline' 'unsafe-eval' data:; frame-ancestors 'none'"


def serve_gui(
    folder: str | Path | None = None,
    *,
    host: str = defaults.GUI_HOST,
    port: int = defaults.GUI_PORT,
    password: str | None = None,
    on_start: Callable[[str, str | None], None] | None = None,
    launchpad: LaunchPad | None = None,
) -> None:
    """Serve the FireWorks web GUI with the campaign's pages, until interrupted.

    Parameters
    ----------
    host, port
        The address to listen on. Port 0 selects a free port.
    password
        For the user "bno". One is generated if `host` is not a loopback address.
    on_start
        Called with the URL, and with the generated password or None.
    folder, launchpad
        As for `read_results`.
    """
    validate_integer("port", port, 0, 65535)
    generated_password = None if password or is_loopback(host) else secrets.token_urlsafe(12)
    logging.getLogger("werkzeug").setLevel(logging.WARNING)
    is_ipv6 = ":" in host
    with open_campaign(folder, launchpad=launchpad, read_only=True) as campaign:
        try:
            family = socket.AF_INET6 if is_ipv6 else socket.AF_INET
            listener = socket.create_server((host, port), family=family)
        except OSError as error:
            raise BnoError(f"Cannot listen on {host}, port {port}: {error.strerror}.") from error
        app = create_app(campaign, password or generated_password)
        with listener, make_server(host, port, app, threaded=True, fd=listener.fileno()) as server:
            address = f"{f'[{host}]' if is_ipv6 else host}:{listener.getsockname()[1]}"
            if on_start:
                on_start(f"http://{address}/campaign/", generated_password)
            server.serve_forever()


def create_app(campaign: Campaign, password: str | None) -> Flask:
    app = create_fireworks_app(campaign.launchpad)
    app.register_blueprint(create_campaign_blueprint(campaign), url_prefix="/campaign")

    @app.before_request
    def authenticate_request() -> Response | None:
        if not password:
            # This prevents DNS rebinding, by which another site's page could read these.
            host = request.host.rpartition(":")[0] or request.host
            return None if is_loopback(host.strip("[]")) else Response("Use localhost.", 403)
        login = request.authorization
        credentials = f"{login.username}:{login.password}" if login else ""
        if secrets.compare_digest(credentials.encode(), f"{USERNAME}:{password}".encode()):
            return None
        return Response("Log in.", 401, {"WWW-Authenticate": 'Basic realm="bno"'})

    @app.after_request
    def set_security_headers(response: Response) -> Response:
        response.headers["Content-Security-Policy"] = _SECURITY_POLICY
        return response

    return app
