"""The page for phones, which js/page builds into this package."""

from pathlib import Path

from flask import Blueprint, Response, send_from_directory

routes = Blueprint("page", __name__)

BUILD = Path(__file__).parents[1] / "page_build"
# The browser itself refuses any request to another host, and any script that a label might smuggle in.
POLICY = (
    "default-src 'self'; script-src 'self' 'wasm-unsafe-eval'; media-src blob:; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
HOW_TO_GET = (
    "This install has no phone page, because Node was missing or could not build it. "
    "Install Node 20.19 or later, and then reinstall cutlayer with pip's --force-reinstall --no-cache-dir. "
    "In a clone, `make page` is enough."
)


def is_built() -> bool:
    return (BUILD / "index.html").is_file()


@routes.get("/")
def index() -> Response:
    if not is_built():
        text = f"cutlayer is serving, and /openapi.json describes its API.\n\n{HOW_TO_GET}\n"
        return Response(text, 404, mimetype="text/plain")
    return asset("index.html")


@routes.get("/page/<name>")
def asset(name: str) -> Response:
    return send_from_directory(BUILD, name)


@routes.get("/page/runtime.wasm")
def runtime() -> Response:
    response = send_from_directory(BUILD, "runtime.wasm.gz", download_name="runtime.wasm")
    response.content_type = "application/wasm"
    response.content_encoding = "gzip"
    return response


@routes.after_request
def protect(response: Response) -> Response:
    response.headers["Content-Security-Policy"] = POLICY
    response.headers["X-Content-Type-Options"] = "nosniff"
    return response
