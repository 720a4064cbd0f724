"""Puts the Flask app together."""

from importlib.metadata import version

from flask import Flask
from flask_smorest import Api

from cutlayer.app import cors, problems
from cutlayer.app.console import blueprint as console
from cutlayer.app.fast_path import with_fast_path
from cutlayer.app.messages import response_schemas
from cutlayer.app.request_meter import RequestMeter
from cutlayer.app.routes import (
    deliveries,
    feedback,
    galleries,
    health,
    job_lists,
    jobs,
    metrics,
    models,
    page,
    subjects,
    tokens,
)
from cutlayer.app.runtime.state import State
from cutlayer.service.settings import Settings


def create_app(settings: Settings) -> Flask:
    app = Flask("cutlayer", static_folder=None)
    app.url_map.merge_slashes = False
    app.url_map.converters["text"] = subjects.AnyText
    app.config.update(
        API_TITLE="cutlayer",
        API_VERSION=version("cutlayer"),
        OPENAPI_VERSION="3.1.0",
        OPENAPI_URL_PREFIX="/",
        API_SPEC_OPTIONS={"security": [{"bearer": []}]},
    )
    app.extensions["cutlayer"] = shared = State(settings)
    meter = RequestMeter(shared)
    meter.install(app)
    app.wsgi_app = with_fast_path(app.wsgi_app, shared, meter)  # type: ignore[method-assign,assignment]
    api = Api(app)
    api.spec.components.security_scheme("bearer", {"type": "http", "scheme": "bearer"})
    for name, schema in response_schemas().items():
        api.spec.components.schema(name, schema)
    for module in (models, jobs, job_lists, galleries, feedback, tokens, subjects, deliveries, health, metrics):
        api.register_blueprint(module.routes)
    problems.install(app)
    app.register_blueprint(page.routes)
    console.install(app, shared)
    app.wsgi_app = cors.allow(settings.cors_origins, app.wsgi_app)  # type: ignore[method-assign, assignment]
    return app
