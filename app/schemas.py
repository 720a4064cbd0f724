"""The shapes of requests. They validate what comes in, and OpenAPI describes requests by them."""

from datetime import datetime
from typing import Any, get_args

import msgspec
from marshmallow import Schema, ValidationError, fields
from marshmallow.validate import Length, OneOf, Range, Regexp

from cutlayer.formats.jobs import JobStatus, Priority
from cutlayer.service.queue.subjects import LONGEST_TOKEN_SECONDS

LONGEST_DEADLINE = 30 * 24 * 3600
MOST_HEADS = 64


class Rows(fields.List[Any]):
    """Checks a whole table of numbers in one call; a field for each number would cost more than the head."""

    def __init__(self) -> None:
        super().__init__(fields.List(fields.Float()), required=True)

    def _deserialize(self, value: Any, attr: Any, data: Any, **kwargs: Any) -> Any:
        try:
            return msgspec.convert(value, list[list[float]])
        except msgspec.ValidationError as error:
            raise ValidationError(f"Must be a list of rows of numbers: {error}.") from None


class Deadline(fields.Field[float | datetime]):
    def __init__(self) -> None:
        description = "Seconds from now, or an RFC 3339 time. A job that has not started by then expires."
        super().__init__(allow_none=True, metadata={"type": ["number", "string"], "description": description})

    def _deserialize(self, value: Any, attr: Any, data: Any, **kwargs: Any) -> float | datetime:
        try:
            if isinstance(value, str) and ":" in value:
                return fields.AwareDateTime().deserialize(value)
            return float(fields.Float(validate=Range(0, LONGEST_DEADLINE, min_inclusive=False)).deserialize(value))
        except ValidationError:
            raise ValidationError("Must be seconds from now, up to 30 days, or an RFC 3339 time with a zone.") from None


class Whole(fields.Integer):
    def _validated(self, value: Any) -> int:
        if isinstance(value, float) and not value.is_integer():
            raise self.make_error("invalid")
        return super()._validated(value)


def text(longest: int, **options: Any) -> fields.String:
    return fields.String(validate=Length(1, longest), **options)


class OptionsSchema(Schema):
    extractor = text(64, required=True, metadata={"description": "The id of the bundle that made the features."})
    head = text(256, allow_none=True)
    heads = fields.List(
        text(256),
        allow_none=True,
        validate=Length(1, MOST_HEADS),
        metadata={"description": "Several heads, in place of `head`. Each result then has theirs under `heads`."},
    )
    gallery = text(64, allow_none=True, metadata={"description": "A live gallery to search, in place of a head."})
    label = text(256, allow_none=True, metadata={"description": "With `gallery`: compare with this label only."})
    subject = text(128, allow_none=True, metadata={"description": "With a server key: whom the job is for."})
    top_k = Whole(load_default=5, validate=Range(min=1))
    webhook_url = text(2000, allow_none=True)
    reference = text(256, allow_none=True)
    deadline = Deadline()
    priority = fields.String(
        allow_none=True,
        validate=OneOf(get_args(Priority)),
        metadata={"description": "Bulk jobs take the time that normal ones leave, and at least a tenth."},
    )


class SubmissionSchema(OptionsSchema):
    features = Rows()


class TokenRequestSchema(Schema):
    subject = text(128, allow_none=True)
    models = fields.List(text(64), allow_none=True, validate=Length(1, 32))
    ttl = Whole(load_default=900, validate=Range(1, LONGEST_TOKEN_SECONDS), metadata={"description": "Seconds."})
    webhook_url = text(2000, allow_none=True)
    reference = text(256, allow_none=True)
    enroll = fields.Boolean(load_default=False, metadata={"description": "Whether it may change its own gallery."})
    galleries = fields.List(
        text(256),
        allow_none=True,
        validate=Length(max=32),
        metadata={"description": "The key's galleries, and a release's gallery heads, that it may search."},
    )


class FeedbackSchema(Schema):
    labels = fields.List(
        fields.Raw(allow_none=True),
        required=True,
        metadata={"description": "For each row its true label, list of tags or numbers, or null if that is not known."},
    )
    head = text(256, allow_none=True, metadata={"description": "Needed if the job asked several heads."})


class SubjectSchema(Schema):
    subject = text(128, required=True)


class JobQuerySchema(Schema):
    subject = text(128)
    model = fields.String(validate=Regexp(r"^[A-Za-z0-9._-]{1,64}$", error="Must be a model's name."))
    status = fields.String(validate=OneOf(get_args(JobStatus)))
    reference = text(256)
    limit = fields.Integer(load_default=100, validate=Range(1, 1000))
    cursor = fields.String(metadata={"description": "The `next_cursor` of the page before."})


class DeleteQuerySchema(Schema):
    erase = fields.Boolean(load_default=True, metadata={"description": "false: only cancel."})


class DeliveryQuerySchema(Schema):
    status = fields.String(load_default="failed", validate=OneOf(["pending", "failed"]))
    limit = fields.Integer(load_default=100, validate=Range(1, 1000))
    offset = fields.Integer(load_default=0, validate=Range(0, 10**9))
