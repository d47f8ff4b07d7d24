"""Checks the filter as a pure function. Nothing here is dialled."""

import pytest

from rheostat.providers.address_filter import AddressFilter


@pytest.mark.parametrize(
    "address",
    [
        *("127.0.0.1", "127.255.0.9", "::1", "0.0.0.0", "::", "224.0.0.1", "169.254.1.1"),
        *("fe80::1", "fe80::1%eth0", "::ffff:127.0.0.1", "::ffff:169.254.1.1", "64:ff9b::7f00:1"),
    ],
)
def test_loopback_and_link_local_are_refused_however_they_are_written(address):
    assert not AddressFilter().permits(address)


@pytest.mark.parametrize("address", ["10.0.0.1", "192.0.2.1", "fd00::1", "2001:db8::1", "::ffff:10.0.0.1"])
def test_other_addresses_are_permitted(address):
    assert AddressFilter().permits(address)


def test_the_most_specific_network_decides_and_deny_wins_a_tie():
    address_filter = AddressFilter(
        allow=["10.0.0.0/8", "127.0.0.1", "192.0.2.0/24"], deny=["0.0.0.0/0", "10.1.0.0/16", "192.0.2.0/24"]
    )
    addresses = ["10.2.0.1", "10.1.0.1", "127.0.0.1", "127.0.0.2", "192.0.2.1", "198.51.100.1"]
    assert list(filter(address_filter.permits, addresses)) == ["10.2.0.1", "127.0.0.1"]


def test_allowing_everything_does_not_open_loopback():
    assert not AddressFilter(allow=["0.0.0.0/0"]).permits("127.0.0.1")
