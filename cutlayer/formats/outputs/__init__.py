"""What a head answers with. Each kind of output has one file, which owns all that differs between the kinds.

To add a kind, subclass `base.OutputKind`, add it to `Output`, and give `Result` its fields.
"""

from cutlayer.formats.outputs.base import Agreement, Answers
from cutlayer.formats.outputs.classes import ClassOutput
from cutlayer.formats.outputs.matches import MatchOutput
from cutlayer.formats.outputs.numbers import NumbersOutput
from cutlayer.formats.outputs.results import Result, Scored
from cutlayer.formats.outputs.tags import TagsOutput

Output = ClassOutput | TagsOutput | NumbersOutput | MatchOutput

__all__ = [
    "Agreement",
    "Answers",
    "ClassOutput",
    "MatchOutput",
    "NumbersOutput",
    "Output",
    "Result",
    "Scored",
    "TagsOutput",
]
