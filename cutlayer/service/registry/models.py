"""Published models: each is a name, its versions, and the signed statement that points phones to one of them."""

import random
from functools import cached_property
from typing import Literal

import msgspec

from cutlayer.errors import InputError
from cutlayer.formats.features import FeatureSpec
from cutlayer.formats.outputs import ClassOutput, Output
from cutlayer.formats.release import Verdict
from cutlayer.formats.statement import Signed
from cutlayer.service.hashes import short_hash
from cutlayer.service.redis import keyspace
from cutlayer.service.redis.connection import Client
from cutlayer.service.registry.catalog import Catalog, unknown_name


class Version(msgspec.Struct, frozen=True):
    number: int
    release: str
    extractor: str
    features: FeatureSpec
    # Each head's number of labels. The first head is the default.
    heads: dict[str, int]
    verdict: Verdict
    published: float
    # From the last time that this version was made current, or 0 if it has only been a canary.
    sequence: int
    signed: Signed
    retired: bool = False
    # Each head's `HeadSpec.id`. Versions that cutlayer 0.1 published have none.
    head_ids: dict[str, str] = {}
    # As in the statement: the audit's limit in points, and the private labels that it tested.
    limit: float | None = None
    private: list[str] = []
    # Each head's kind of output. Versions that cutlayer 0.1 published have none, even for a gallery.
    outputs: dict[str, Output] = {}
    # Whether its release has the calibration that live galleries need.
    live_galleries: bool = False
    # Its files' names, once it has been deleted. Hosts remove their copies by these.
    deleted_files: list[str] = []

    @property
    def is_deleted(self) -> bool:
        return bool(self.deleted_files)

    @property
    def format(self) -> Literal[1, 2]:
        """The lowest format of a model's record that can hold this version."""
        return max([self.features.format, *(output.format for output in self.outputs.values())])

    def output(self, head: str) -> Output:
        return self.outputs.get(head) or ClassOutput()

    def result_size(self, head: str, top_k: int) -> int:
        """The most that this head's result for one row can hold, counted in scored labels."""
        return self.output(head).result_size(self.heads[head], top_k)


class Canary(msgspec.Struct, frozen=True):
    """A version that takes a share of the current version's jobs."""

    version: int
    percent: float
    # When it began: the current version's failed and succeeded jobs, then its own.
    counts_before: tuple[int, int, int, int]
    # Why it takes no more jobs, once it has been withdrawn.
    withdrawn: str | None = None


class Model(msgspec.Struct, frozen=True, dict=True):
    format: Literal[1, 2]
    name: str
    pool: str
    publishers: list[str]
    versions: list[Version]
    canary: Canary | None = None

    @cached_property
    def routes(self) -> dict[str, Version]:
        """The version that answers for each extractor: of those that have it, the one that was current last."""
        serving = [version for version in self.versions if version.sequence and not version.retired]
        return {version.extractor: version for version in sorted(serving, key=lambda version: version.sequence)}

    @cached_property
    def current(self) -> Version:
        return max(self.versions, key=lambda version: version.sequence)

    def answering(self, routed: Version, key: str, subject: str | None) -> Version:
        """The version that takes a job which `routes` gives to `routed`: that one, or its canary."""
        canary = self.canary
        if not canary or canary.withdrawn or routed.number != self.current.number:
            return routed
        # A subject's draw is fixed for each canary, so raising the share keeps those who are already in it.
        if subject is None:
            draw = random.random()
        else:
            draw = short_hash(f"{self.name}:{canary.version}:{key}:{subject}") % 10**6 / 10**6
        return self.version(canary.version) if draw * 100 < canary.percent else routed

    def state_of(self, version: Version) -> str:
        if version.retired:
            return "deleted" if version.is_deleted else "retired"
        if version.number == self.current.number:
            return "current"
        if self.canary and version.number == self.canary.version:
            return "withdrawn" if self.canary.withdrawn else f"canary {self.canary.percent:g}%"
        return "serving" if self.routes.get(version.extractor) == version else "replaced"

    def version(self, number: int) -> Version:
        if not 1 <= number <= len(self.versions):
            raise InputError(f'Model "{self.name}" has no version {number}. It has 1 to {len(self.versions)}.')
        return self.versions[number - 1]

    def rollback_target(self) -> Version | None:
        """The newest version before the current one that is neither retired nor was itself rolled back."""
        target = None
        latest_sequence = 0
        for version in self.versions[: self.current.number - 1]:
            # A version was rolled back if an older one has been made current since.
            if version.sequence > latest_sequence:
                latest_sequence = version.sequence
                if not version.retired:
                    target = version
        return target


class Models(Catalog[Model]):
    def __init__(self, client: Client) -> None:
        super().__init__(client, keyspace.MODELS, Model)

    def require(self, name: str) -> Model:
        if model := self.get(name):
            return model
        raise unknown_name("model", name, self.fields())
