"""Models, and the bundles that phones download."""

from collections.abc import Iterable
from typing import cast

import msgspec
from flask import Response, current_app, request, send_file
from flask_smorest import Blueprint

from cutlayer.app.auth import Caller, caller
from cutlayer.app.gallery_access import may_enroll, visible_heads
from cutlayer.app.links import link
from cutlayer.app.messages import answer, content, route
from cutlayer.app.problems import Problem
from cutlayer.app.responses import ExtractorDocument, ModelDocument, ModelList, OutputDocument
from cutlayer.app.runtime.bundle_index import BundleIndex
from cutlayer.app.runtime.limits import Download
from cutlayer.app.runtime.state import State, state
from cutlayer.app.runtime.store_files import STORE_ERRORS, local_file, store_problem
from cutlayer.service.registry.catalog import NAME
from cutlayer.service.registry.models import Model, Models, Version

routes = Blueprint("models", __name__, url_prefix="/v1")


def find(shared: State, who: Caller, name: str) -> Model:
    model = shared.models.get(name) if who.may_use(name) and NAME.match(name) else None
    if model is None:
        raise Problem(
            "unknown-model", f'There is no model "{name}" for this key. GET /v1/models lists those there are.'
        )
    return model


def _serves(who: Caller, bundle_id: str) -> bool:
    """Whether a model that the caller may use has this bundle in service."""
    shared = state()

    def listed() -> bool:
        models = (shared.models.get(name) for name in _bundles().models_with(bundle_id) if who.may_use(name))
        return any(model and bundle_id in model.routes for model in models)

    if listed():
        return True
    _bundles().refresh()
    return listed()


def _bundles() -> BundleIndex:
    extensions = current_app.extensions
    if "cutlayer.bundles" not in extensions:
        extensions["cutlayer.bundles"] = BundleIndex(Models(state().client))
    index: BundleIndex = extensions["cutlayer.bundles"]
    return index


def _output_document(version: Version, head: str) -> OutputDocument:
    fields = msgspec.to_builtins(version.output(head))
    return msgspec.convert({**fields, "size": version.result_size(head, top_k=0)}, OutputDocument)


def _document(who: Caller, model: Model) -> ModelDocument:
    version, features = model.current, model.current.features
    heads = visible_heads(state(), who, version)
    return ModelDocument(
        name=model.name,
        version=version.number,
        heads=heads,
        outputs={head: _output_document(version, head) for head in heads},
        can_enroll=may_enroll(state(), who, version),
        bits=features.bits,
        verdict=version.verdict,
        limit=version.limit,
        private=version.private,
        extractor=ExtractorDocument(
            id=version.extractor,
            url=link(request.environ, state().settings, f"/v1/bundles/{version.extractor}"),
            dim=features.dim,
            dtype=features.dtype,
            levels=features.levels,
            shape=list(features.shape or [features.dim]),
            packed=features.packed,
        ),
        statement=version.signed.statement,
        signatures=version.signed.signatures,
    )


@route(routes, "GET", "/models", {200: content(ModelList)})
def list_models() -> Response:
    """List the models that the caller may use"""
    who = caller()
    return answer(
        ModelList([_document(who, model) for model in Models(state().client).all() if who.may_use(model.name)])
    )


@route(routes, "GET", "/models/<name>", {200: content(ModelDocument)}, (404,))
def get_model(name: str) -> Response:
    """Get a model's current version and its signed statement"""
    who = caller()
    model = find(state(), who, name)
    # Its bundle is usually asked for next.
    _bundles().add(model)
    return answer(_document(who, model))


@route(
    routes,
    "GET",
    "/bundles/<bundle_id>",
    {200: content({}, "application/zip"), 206: content({}, "application/zip"), 304: {}},
    (404, 416),
)
def get_bundle(bundle_id: str) -> Response:
    """Download a bundle, whole or by Range"""
    who, limits = caller(), state().limits
    if not _serves(who, bundle_id):
        raise Problem("not-found", "No model in service for this key has that bundle.")
    try:
        path = local_file(state().store, bundle_id)
        limits.require_download_place(who.owner)
        response = send_file(path, "application/zip", etag=bundle_id)
    except STORE_ERRORS as error:
        raise store_problem(error) from None
    response.headers["Cache-Control"] = "private, max-age=31536000, immutable"
    response.response = Download(limits, who.owner, cast("Iterable[bytes]", response.response))
    return response
