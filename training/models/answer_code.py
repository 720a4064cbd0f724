"""The bottleneck that sends tags or numbers themselves, rounded."""

from torch import Tensor, nn

from cutlayer.formats.features import FeatureSpec
from cutlayer.training.models.bottlenecks import Bottleneck


class AnswerCode(Bottleneck):
    """Sends the outputs of `scores`, as codes.

    They are measured from `centre`, and `mix` turns them into code steps from the middle of the codes. It may have
    fewer columns than there are outputs, where those vary together.
    """

    centre: Tensor
    mix: Tensor

    def __init__(self, scores: nn.Linear, centre: Tensor, mix: Tensor, features: FeatureSpec, step: float) -> None:
        super().__init__(features, step)
        self.scores = scores
        self.register_buffer("centre", centre)
        self.register_buffer("mix", mix)

    def forward(self, embedding: Tensor) -> Tensor:
        values: Tensor = (self.scores(embedding) - self.centre) @ self.mix + self.features.middle
        return values
