"""Why a pipeline does not get further, in plain words."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from omnipipe.protocol import ports
from omnipipe.protocol.errors import StartFailure
from omnipipe_operator.api.pipeline import TIERS
from omnipipe_operator.api.spec import Spec
from omnipipe_operator.children import jobs, releases, runtime
from omnipipe_operator.children.revision import Revision
from omnipipe_operator.decisions.observed import Child, Observed, Pod
from omnipipe_operator.decisions.scaling import PATIENCE_SECONDS

# A ResourceQuota's words, and the API server's when a LimitRange's default is below a request.
NEEDS_LIMITS = re.compile(r"must specify .*limits\.(cpu|memory)|equal to (cpu|memory) limit")

_EVICTION_SECONDS = 600
_MARGIN_SECONDS = 30
_LONGEST_DETAIL = 600
_IMAGE_REASONS = {"ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName"}
_MORE_DISK = "Raise {tier}.resources for ephemeral-storage, or give thinkers model.cacheClaim."
_START_FAILURES: dict[int, tuple[str, str]] = {
    StartFailure.BAD_SETTINGS: ("InvalidSettings", ""),
    StartFailure.MODEL_NOT_FOUND: ("ModelNotFound", "Check model.source."),
    StartFailure.MODEL_ACCESS_DENIED: ("ModelAccessDenied", "Check model.secretRef."),
    StartFailure.MODEL_UNREACHABLE: ("ModelUnreachable", ""),
    StartFailure.MODEL_BROKEN: ("ModelBroken", ""),
    StartFailure.UNSUPPORTED_ARCHITECTURE: ("UnsupportedArchitecture", ""),
    StartFailure.OUT_OF_MEMORY: ("OutOfMemory", "Raise thinker.gpus or {tier}.resources."),
    StartFailure.OUT_OF_DISK: ("OutOfDisk", _MORE_DISK),
    StartFailure.NO_GPU: ("GPUNotUsable", "Check the node's driver and pod.runtimeClassName."),
    StartFailure.MODEL_CHANGED: ("WeightsChanged", ""),
    StartFailure.MODEL_TOO_LARGE: ("ModelDoesNotFit", ""),
}


@dataclass(frozen=True)
class Problem:
    reason: str
    message: str


def problem(reason: str, what: str, detail: str = "", advice: str = "") -> Problem:
    detail = " ".join(detail.split()).rstrip(".")
    if len(detail) > _LONGEST_DETAIL:
        detail = "…" + detail[-_LONGEST_DETAIL:]  # a log's last words are the telling ones
    return Problem(reason, f"{what}{': ' * bool(detail)}{detail}. {advice}".rstrip())


def of_revision(
    target: Revision, observed: Observed, revision: str, templates: set[str] | None = None
) -> Iterator[Problem]:
    """Preprocessors come first: they find a wrong model sooner, and with no GPU.

    Pods that are not of one of `templates` are being replaced, and their troubles with them.
    """
    for tier in reversed(TIERS):
        deployment = observed.deployment(tier, revision)
        if deployment and deployment.failure and not _gets_limits(target, deployment):
            what = f"The {tier}s cannot be created"
            advice = _fields_to_set(tier, deployment.failure)
            yield problem("PodsRefused", what, deployment.failure, advice)
        pods = observed.pods_of(tier, revision)
        pods = [pod for pod in pods if templates is None or pod.template in templates]
        for pod in pods:
            mending = any(map(pod.lacks_secret, target.token_secrets))
            stuck = pod.live and not pod.ready and not mending
            if stuck and (found := _of_pod(target.spec, observed, pod)):
                yield found
        if deployment and sum(pod.serves for pod in pods) < deployment.replicas:
            recent = [pod for pod in pods if observed.now - pod.evicted_at < _EVICTION_SECONDS]
            yield from (_evicted(pod) for pod in recent if pod.evicted)
    if len(observed.fingerprints(revision, unready=True)) > 1:
        yield _mismatch(observed, revision)


def of_weights(observed: Observed, revision: str, digest: str) -> Iterator[Problem]:
    """A thinker that started together with the first, while the files changed, escaped the pin."""
    for pod in observed.pods_of("thinker", revision):
        reading = observed.readings.get(pod.name)
        if pod.serves and reading and reading.digest not in ("", digest):
            what = f"{pod.name} has the weights {reading.digest}, and its revision has {digest}"
            advice = "Change model.version to roll out the present files, or delete that pod."
            yield problem("WeightsChanged", what, advice=advice)


def of_job(spec: Spec, observed: Observed, name: str) -> Iterator[Problem]:
    for pod in observed.job_pods:
        if pod.template == name and pod.live and (found := _of_pod(spec, observed, pod)):
            yield found


def of_runtime(revision: Revision) -> Iterator[Problem]:
    for tier in TIERS:
        if lacking := not revision.since_second(tier) and runtime.arguments(revision, tier)[1]:
            flags = ", ".join(sorted({each.partition("=")[0] for each in lacking}))
            what = f"{revision.image(tier)} is not known to have {flags}, so it runs without"
            needed = releases.label(releases.SECOND)
            advice = f"Remove the field, or set runtimeVersion to {needed}.0 or later."
            yield problem("RuntimeTooOld", what, advice=advice)


def of_api_keys(spec: Spec, observed: Observed) -> Iterator[Problem]:
    readings = (observed.readings.get(pod.name) for pod in observed.pods if pod.serves)
    if (ref := spec.auth.api_key_secret_ref) and any(r and r.api_keys == 0 for r in readings):
        what = f"The Secret {ref.name} is gone or holds no API key, so every request is refused"
        yield problem("SecretNotFound", what, advice="Create it again, or remove auth.")


def _gets_limits(target: Revision, refused: Child) -> bool:
    """Whether the operator is about to mend the refusal, by giving the thinkers limits."""
    ours = (refused.tier, refused.revision) == ("thinker", target.name)
    mendable = target.since_second("thinker") and not target.spec.thinker.pod.init_containers
    return ours and mendable and bool(NEEDS_LIMITS.search(refused.failure))


def _fields_to_set(tier: str, refusal: str) -> str:
    """For the refusals of a ResourceQuota and of a LimitRange."""
    kinds = "cpu|memory|ephemeral-storage|nvidia\\.com/gpu"
    asked = re.split(", used: ", refusal)[0]
    fields = {
        f"{part or 'requests'}.{kind}"
        for part, kind in re.findall(rf"(?:(limits|requests)\.)?({kinds})(?:=| for: )", asked)
    }
    fields |= {f"limits.{kind}" for kind in re.findall(rf"must specify limits\.({kinds})", asked)}
    fields |= {f"limits.{kind}" for kind in re.findall(rf"({kinds}) (?:max )?limit", asked)}
    for bound, kind in re.findall(rf"(maximum|minimum) ({kinds}) usage", asked):
        fields.add(f"{'limits' if bound == 'maximum' else 'requests'}.{kind}")
    named = " and ".join(f"{tier}.resources.{field}" for field in sorted(fields))
    return f"Set {named} to what the namespace allows." if named else ""


def of_load(spec: Spec, observed: Observed) -> Iterator[Problem]:
    for pod in observed.pods:
        matters = spec.thinker.autoscaling or (
            spec.preprocessor.autoscaling and pod.tier == "preprocessor"
        )
        reading = observed.readings.get(pod.name)
        if matters and pod.serves and reading and reading.failing_for >= PATIENCE_SECONDS:
            what = f"The load of {pod.name} cannot be read, so nothing scales down"
            advice = f"Let the operator reach port {ports.METRICS} of the pipeline's pods."
            yield problem("LoadUnreadable", what, reading.error, advice)


def _of_pod(spec: Spec, observed: Observed, pod: Pod) -> Problem | None:
    if pod.unschedulable:
        return _unschedulable(spec, observed, pod)
    if failure := pod.mounting and observed.mount_failures.get(pod.name):
        what = f"A volume of a {_noun(pod)} cannot be attached or mounted"
        advice = "A claim that pods on several nodes use must be ReadOnlyMany or ReadWriteMany."
        return _missing(pod, failure) or problem("VolumeNotAttached", what, failure, advice)
    if pod.waiting in _IMAGE_REASONS:
        image = re.search(r'image "([^"]+)"', pod.waiting_message)
        what = f"The {_noun(pod)}'s image {image[1] + ' ' if image else ''}cannot be pulled"
        tier = pod.tier if pod.tier in TIERS else "preprocessor"  # Jobs run its image
        advice = f"Check {tier}.image, runtimeVersion and {tier}.pod.imagePullSecrets."
        return problem("ImageNotFound", what, advice=advice)
    if pod.waiting.endswith("Error"):
        what = f"A {_noun(pod)}'s container cannot be created"
        text = pod.waiting_message
        return _missing(pod, text) or problem("ContainerNotCreated", what, text)
    return of_exit(pod, observed.now)


def _unschedulable(spec: Spec, observed: Observed, pod: Pod) -> Problem | None:
    text = re.split(" no new claims | preemption:", pod.unschedulable)[0]
    if missing := _missing(pod, text):
        return missing
    if re.search(r"persistentvolume|volume node affinity", text, re.IGNORECASE):
        return problem("VolumeNotAttached", f"A claim of a {_noun(pod)} cannot be attached", text)
    peers = [peer for peer in observed.pods if peer.tier == pod.tier and peer != pod]
    if any(not peer.live and peer.occupies(observed.now) for peer in peers):
        return None  # a draining pod is about to make room
    advice = ""
    replacing = any(peer.live and peer.template != pod.template for peer in peers)
    if pod.tier == "thinker" and replacing and spec.rollout.max_surge:
        advice = "With none to spare for a change, set rollout.maxSurge to 0."
    if "Insufficient nvidia.com/" in text or "cannot allocate all claims" in text:
        return problem("NoGPUFree", "No GPU is free for a thinker", text, advice)
    return problem("Unschedulable", f"No node has room for a {_noun(pod)}", text, advice)


def _missing(pod: Pod, text: str) -> Problem | None:
    kinds = {"secret": "Secret", "configmap": "ConfigMap", "persistentvolumeclaim": "Claim"}
    if found := re.search(rf'({"|".join(kinds)}) "([^"]+)" not found', text):
        kind, name = kinds[found[1]], found[2]
        what = f"The {kind} {name}, which the {_noun(pod)}s need, does not exist"
        return problem(f"{kind}NotFound", what, advice="Create it in the pipeline's namespace.")
    if re.search(r"non-existent secret key|couldn't find key .* in Secret", text):
        return problem(
            "SecretNotFound", f"A Secret lacks an entry that the {_noun(pod)}s need", text
        )
    return None


def of_exit(pod: Pod, now: float) -> Problem | None:
    if not (last := pod.exit):
        return None
    if pod.running_since and now - pod.running_since > 2 * last.seconds + _MARGIN_SECONDS:
        return None  # this run has got past what ended the last
    if last.reason == "OOMKilled":
        advice = f"Raise {pod.tier if pod.tier in TIERS else 'preprocessor'}.resources for memory."
        return problem(
            "OutOfMemory", f"A {_noun(pod)} ran out of memory and was killed", "", advice
        )
    if pod.container == pod.tier and last.code in _START_FAILURES:
        reason, advice = _START_FAILURES[last.code]
        what = f"A {_noun(pod)} cannot start"
        return problem(reason, what, last.message, _for_tier(advice, pod))
    if pod.restarts < 2 and pod.waiting != "CrashLoopBackOff":
        return None  # one crash is no pattern
    what = f"The container {pod.container} of {pod.name} keeps exiting, with code {last.code}"
    return problem("Crashing", what, last.message)


def _evicted(pod: Pod) -> Problem:
    if re.search(r"ephemeral|emptydir|disk", pod.evicted, re.IGNORECASE):
        what = f"A {_noun(pod)} was evicted for lack of disk"
        return problem("OutOfDisk", what, pod.evicted, _for_tier(_MORE_DISK, pod))
    return problem("Evicted", f"A {_noun(pod)} was evicted", pod.evicted)


def _mismatch(observed: Observed, revision: str) -> Problem:
    held = (
        f"{tier}s have {', '.join(sorted({each.fingerprint[:12] for each in readings}))}"
        for tier in TIERS
        if (readings := observed.readings_of(revision, tier, unready=True))
    )
    advice = "Give both tiers images of one version; if the files changed, change model.version."
    what = "The pods have different model fingerprints, so they cannot work together"
    return problem("FingerprintMismatch", what, "; ".join(held), advice)


def _noun(pod: Pod) -> str:
    return {jobs.DOWNLOAD: "download Job", jobs.PRUNE: "clean-up Job"}.get(pod.tier, pod.tier)


def _for_tier(advice: str, pod: Pod) -> str:
    if pod.tier in TIERS:
        return advice.format(tier=pod.tier)
    return "Enlarge model.cacheClaim." if advice == _MORE_DISK else advice * ("{" not in advice)
