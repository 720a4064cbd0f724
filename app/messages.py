"""Reading requests and writing answers with the schemas, and describing both for OpenAPI."""

from collections.abc import Callable
from http import HTTPStatus
from typing import Any, TypeVar

import msgspec
from flask import Response
from flask_smorest import Blueprint
from marshmallow import Schema, ValidationError

from cutlayer.app.problems import Problem
from cutlayer.app.schemas import ProblemSchema

View = TypeVar("View", bound=Callable[..., Any])


def parse_json(body: bytes) -> Any:
    try:
        return msgspec.json.decode(body)
    except RecursionError:
        raise Problem("invalid", "The JSON is nested too deeply. No field goes more than three levels down.") from None
    except (msgspec.DecodeError, UnicodeError) as error:
        if b"NaN" in body or b"Infinity" in body:
            raise Problem("invalid", "The body holds NaN or Infinity. Features must be finite numbers.") from None
        raise Problem("malformed", f"The body is not usable JSON: {error}.") from None


def load(schema: Schema, data: Any) -> dict[str, Any]:
    if not isinstance(data, dict) or len(data) > 32:
        raise Problem("invalid", f"The request must be an object. Its fields are: {', '.join(schema.fields)}.")
    try:
        loaded: dict[str, Any] = schema.load(data)
    except ValidationError as error:
        faults = (f"{name}: {' '.join(map(str, notes))}" if isinstance(notes, list) else f"{name}: {notes}"
                  for name, notes in error.messages_dict.items())  # fmt: skip
        raise Problem("invalid", " ".join(faults)) from None
    return loaded


def answer(document: object, status: int = 200) -> Response:
    headers = {"Cache-Control": "no-store"}
    return Response(msgspec.json.encode(document), status, headers, content_type="application/json")


def content(schema: Any, media_type: str = "application/json") -> dict[str, Any]:
    return {"content": {media_type: {"schema": schema}}}


def route(
    routes: Blueprint,
    method: str,
    rule: str,
    answers: dict[int, dict[str, Any]],
    problems: tuple[int, ...] = (),
    **more: Any,
) -> Callable[[View], View]:
    """Add a route, and describe it. Any route that takes a key can also answer 401, 429 and 503."""
    problems += () if "security" in more else (401, 429, 503)
    every = answers | {status: content(ProblemSchema, "application/problem+json") for status in problems}
    responses = {status: {"description": HTTPStatus(status).phrase, **body} for status, body in sorted(every.items())}
    return lambda view: routes.route(rule, methods=[method])(routes.doc(responses=responses, **more)(view))
