"""The one place where a release's audit decides whether it may be published."""

import math
import shlex

from cutlayer.errors import InputError
from cutlayer.formats import audits
from cutlayer.formats.release import Release

# Only `train` and `cut` write this file.
TRAINING_FILE = "training.json"


def check(release: Release, *, unaudited: bool, accept_leak: bool) -> audits.Standing | None:
    """Return the verdict to sign, which is None for a release with no audit, or refuse the release."""
    standing = audits.standing(release)
    if standing is None and not unaudited:
        cause = ""
        if lapsed := audits.lapsed_heads(release):
            names = " and ".join(f'"{name}"' for name in lapsed)
            cause = f" The last one allowed for what the answers of {names} reveal, and that head has been replaced."
        raise InputError(
            f"{release.folder} has no audit.{cause} Run `cutlayer audit {shlex.quote(str(release.folder))} DATA "
            "--private COL`, or publish it with --unaudited."
        )
    if standing and standing.verdict == "fail" and not accept_leak:
        remedies = "".join(f"\n- {remedy}" for remedy in _remedies(release, standing))
        raise InputError(
            f"The audit's verdict on {release.folder} is fail: {_cause(standing)}. "
            f"Its report.html has the figures. What you can do:{remedies}"
        )
    return standing


def _cause(standing: audits.Standing) -> str:
    causes = []
    if standing.failed_private:
        causes.append("its features give away " + " and ".join(f'"{label}"' for label in standing.failed_private))
    if standing.inputs_rebuilt:
        causes.append("the inputs can be rebuilt from its features")
    return ", and ".join(causes)


def _remedies(release: Release, standing: audits.Standing) -> list[str]:
    bits = f"{release.index.features.bits:,.6g}"
    private = " ".join(f"--private {shlex.quote(label)}" for label in standing.failed_private)
    trained = (release.folder / TRAINING_FILE).is_file()

    if trained and _is_cut(release):
        remedies = ["Cut again with --hide, which trains against the attackers, or at a deeper place with --at."]
    elif not trained:
        remedies = [
            f"Package it again with more layers in the extractor, or with narrower features than these {bits} bits.",
            "Or use `cutlayer train`, whose features hold little more than the answer.",
        ]
    elif any(head.kind == "gallery" for head in release.index.heads):
        remedies = [
            f"Train the gallery again with fewer --bits than these {bits}. It will tell entries apart less well.",
            "If no class is added later, train without --gallery, which sends only the answer.",
        ]
    elif any(head.output.kind == "numbers" for head in release.index.heads):
        remedies = [
            f"Train again with fewer --bits than these {bits}, such as 1x4 for one number. Its answers get coarser.",
            "Leave out, with --ignore, the inputs through which the model's errors follow what leaks.",
        ]
    elif _has_fewest_bits(release):
        remedies = [
            "Fewer bits cannot help, since the features already hold only the answer: what leaks is which samples "
            "the model gets wrong. Make it more accurate, with more data, more --epochs or a --backbone.",
            "Predict fewer or coarser labels.",
        ]
    else:
        remedies = [f"Train again with fewer --bits than these {bits}. Without --bits, training takes the fewest."]

    if trained and private:
        remedies.append(f"If training was not given {private}, add that, so that it works against the leak.")
    remedies.append("To ship it as it is, publish with --accept-leak. It is then signed as failed, which apps can see.")
    return remedies


def _is_cut(release: Release) -> bool:
    """Of the releases that remember their training, only those from `cut` begin with an exported head."""
    return release.index.heads[0].kind == "exported"


def _has_fewest_bits(release: Release) -> bool:
    """Whether the features hold no more bits than it takes to number each head's labels, or to mark its tags."""
    needed = sum(
        len(head.labels) if head.output.kind == "tags" else math.ceil(math.log2(max(len(head.labels), 2)))
        for head in release.index.heads
    )
    return release.index.features.bits <= needed
