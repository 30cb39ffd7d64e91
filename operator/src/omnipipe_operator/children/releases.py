"""Which release of the runtime an image holds, and so which flags and commands it has.

A pod template is a function of the spec and of the image's release. What a later release adds to
the template goes behind a comparison with that release, so that older pods stay as they are.
"""

import re
from collections.abc import Mapping

from omnipipe import __version__

Release = tuple[int, int]

FIRST: Release = (0, 1)
SECOND: Release = (0, 2)

# Of the flags that a resource can set.
_FLAGS_OF_FIRST = re.compile(
    "--(no-)?("
    "allowed-(folders|hosts)|api-keys|audio-target-sr|context-length|drain-(delay|timeout)"
    "|(decode|fetch|thinker)-timeout|engine|engine-args|gpus|host|image-(max|min)-pixels"
    "|max-(body-bytes|media|media-bytes|queue-bytes|queue-requests|source-duration|source-pixels)"
    "|metrics-port|model-(cache|version)|scratch|served-name|speech|thinkers|use-audio-in-video"
    "|video-(fps|max-frames|(max|min|total)-pixels|position-id-per-seconds|seconds-per-chunk)"
    ")?"
)


def parse(version: str) -> Release | None:
    found = re.match(r"v?(\d+)\.(\d+)\b", version)
    return (int(found[1]), int(found[2])) if found else None


def label(release: Release) -> str:
    return "{}.{}".format(*release)


CURRENT = parse(__version__) or FIRST


def of_image(image: str, version: str, own_tag: str, known: Mapping[str, str]) -> Release:
    """`version` is what the resource or the chart says the image is, if either does.

    `known` holds the labels of the images that the pipeline already runs. An image of which
    nothing is known counts as the first release, whose flags every release takes.
    """
    stated = parse(version)
    if stated and FIRST <= stated <= CURRENT:
        return stated
    if image in known:
        return parse(known[image]) or FIRST
    newer = stated is not None and stated > CURRENT
    return CURRENT if newer or image.endswith((f":{own_tag}", f":{__version__}")) else FIRST


def lacks(release: Release, argument: str) -> bool:
    name = argument.partition("=")[0]
    return release < SECOND and name.startswith("--") and not _FLAGS_OF_FIRST.fullmatch(name)
