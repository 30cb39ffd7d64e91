"""The rule alone: nothing here opens a socket."""

import pytest

from omnipipe.preprocessor.fetch.guard import HostList

NOT_PUBLIC = """
    0.0.0.0 127.0.0.1 127.9.9.9 10.0.0.1 172.16.0.1 192.168.1.1 169.254.169.254 100.64.0.1
    100.100.100.200 168.63.129.16 192.0.0.192 198.18.0.1 224.0.0.1 240.0.0.1 255.255.255.255
    :: ::1 fe80::1 fe80::1%eth0 fc00::1 fd00:ec2::254 fec0::1 ff02::1 ff0e::1 2001:db8::1
    ::ffff:127.0.0.1 ::ffff:10.0.0.1 ::127.0.0.1 64:ff9b::a00:1 64:ff9b:1::1 2002:7f00:1::
    2001:0:4136:e378:8000:63bf:3fff:fdd2 2130706433 127.1 0x7f.0.0.1 0177.0.0.1
"""


@pytest.mark.parametrize("address", NOT_PUBLIC.split())
def test_an_address_that_is_not_public_is_refused(address):
    assert not HostList([]).permits(address)


@pytest.mark.parametrize(
    "address", ["8.8.8.8", "172.32.0.1", "2606:4700::1", "::ffff:8.8.8.8", "64:ff9b::808:808"]
)
def test_a_public_address_is_permitted(address):
    assert HostList([]).permits(address)


def test_a_range_admits_its_addresses_and_no_others():
    hosts = HostList(["10.1.0.0/16, fd00::/8", "192.168.1.5"])
    assert all(map(hosts.permits, ["10.1.2.3", "::ffff:10.1.2.3", "fd00::1", "192.168.1.5"]))
    assert not any(map(hosts.permits, ["10.2.0.1", "192.168.1.6", "fc00::1"]))


@pytest.mark.parametrize(
    ("entry", "host", "listed"),
    [
        ("Store.Example", "store.example.", True),
        ("*.corp.example", "a.b.corp.example", True),
        ("*.corp.example", "corp.example", False),
        ("*.corp.example", "evilcorp.example", False),
        ("*.corp.example", "a.corp.example.evil.example", False),
        ("*.s3.*.amazonaws.com", "media.s3.eu-west-1.amazonaws.com", True),
        ("*", "10.0.0.1", True),
    ],
)
def test_names_match_whole_or_by_wildcard(entry, host, listed):
    assert HostList([entry]).lists(host) == listed


@pytest.mark.parametrize(
    "entry", ["https://host", "host:9000", "10.0.0.0/99", "", "192.168.*", "10.*.0.1", "store.*"]
)
def test_an_entry_that_cannot_match_as_it_reads_is_an_error(entry):
    with pytest.raises(ValueError, match="no host name or address range"):
        HostList([entry])
