"""The benchmarks run outside CI, so what they assume of the test bed is checked here."""

from benchmarks.families.speed import OWN_REFERENCES
from testbed.references.oracle import Transformers
from testbed.references.subject import discovered


def test_every_family_has_a_reference_processor_to_be_timed_against():
    apart = {name for name, subject in discovered() if not issubclass(subject.oracle, Transformers)}
    assert apart == set(OWN_REFERENCES)
