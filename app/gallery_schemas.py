"""The shapes of requests about a live gallery's entries."""

from typing import Annotated, Any

import msgspec
from marshmallow import Schema, ValidationError, fields, validates_schema
from marshmallow.validate import Range

from cutlayer.app.schemas import Rows, text
from cutlayer.formats.galleries import MAX_LABEL_LENGTH

_Label = Annotated[str, msgspec.Meta(min_length=1, max_length=MAX_LABEL_LENGTH)]


class Labels(fields.List[str]):
    """Checks a whole list in one call, and stops at its first fault."""

    def __init__(self) -> None:
        description = "A label for each row, in place of `label`."
        super().__init__(text(MAX_LABEL_LENGTH), allow_none=True, metadata={"description": description})

    def _deserialize(self, value: Any, attr: Any, data: Any, **kwargs: Any) -> Any:
        try:
            return msgspec.convert(value, list[_Label])
        except msgspec.ValidationError as error:
            raise ValidationError(f"Must be a list of texts of 1 to {MAX_LABEL_LENGTH} characters: {error}.") from None


def _require_one_of(data: dict[str, Any], *names: str) -> None:
    if sum(data.get(name) is not None for name in names) != 1:
        raise ValidationError(f"Give exactly one of: {', '.join(names)}.", names[0])


class _GallerySchema(Schema):
    subject = text(128, allow_none=True, metadata={"description": "With a server key, whose `own` gallery is meant."})


class EnrollOptionsSchema(_GallerySchema):
    extractor = text(64, required=True, metadata={"description": "The id of the bundle that made the features."})
    label = text(MAX_LABEL_LENGTH, allow_none=True, metadata={"description": "The label of all the rows."})
    distinct = fields.Boolean(
        load_default=False, metadata={"description": "Leave out rows whose features their label already has."}
    )

    @validates_schema
    def has_a_label(self, data: dict[str, Any], **_: Any) -> None:
        _require_one_of(data, *(name for name in ("label", "labels") if name in self.fields))


class EnrollRequestSchema(EnrollOptionsSchema):
    labels = Labels()
    features = Rows()


class ListSchema(_GallerySchema):
    label = text(MAX_LABEL_LENGTH)
    after = text(64, metadata={"description": "The `next` of the page before."})
    limit = fields.Integer(load_default=1000, validate=Range(1, 1000))


class ForgetSchema(_GallerySchema):
    label = text(MAX_LABEL_LENGTH, metadata={"description": "Every entry of this label, from any extractor."})
    id = text(64)
    extractor = text(64, metadata={"description": "Every entry that this extractor made."})

    @validates_schema
    def says_which(self, data: dict[str, Any], **_: Any) -> None:
        _require_one_of(data, "label", "id", "extractor")
