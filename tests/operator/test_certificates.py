import random
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509

from rheostat.operator.certificates import rotate

HOSTS = ["rheostat.rheostat-system.svc"]
PERIOD = timedelta(days=90)
START = datetime(2026, 1, 1, tzinfo=UTC)


def valid(files, now):
    certificate = x509.load_pem_x509_certificate(files["tls.crt"])
    return (
        certificate.not_valid_before_utc <= now < certificate.not_valid_after_utc
        and files["tls.crt"] in files["ca.crt"]
    )


def test_nothing_changes_until_a_period_has_passed():
    files = rotate({}, HOSTS, PERIOD, START)
    assert rotate(files, HOSTS, PERIOD, START + PERIOD - timedelta(seconds=1)) is files
    assert rotate(files, HOSTS, PERIOD, START + PERIOD)["tls.crt"] == files["next.crt"]


@pytest.mark.parametrize("seed", range(5))
def test_whoever_hears_of_a_renewal_first_every_certificate_in_use_is_trusted(seed):
    rng, now = random.Random(seed), START
    files = rotate({}, HOSTS, PERIOD, now)
    served = set()
    for _ in range(100):
        now += PERIOD * rng.uniform(0, 0.3)
        before, files = files, rotate(files, HOSTS, PERIOD, now)
        assert valid(before, now)
        assert valid(files, now)
        assert files["tls.crt"] in before["ca.crt"]
        assert before["tls.crt"] in files["ca.crt"]
        served.add(files["tls.crt"])
    assert len(served) > 10


@pytest.mark.parametrize("name", ["tls.crt", "tls.key", "next.crt", "next.key"])
def test_one_damaged_file_is_mended_with_a_certificate_that_is_already_trusted(name):
    before = rotate({}, HOSTS, PERIOD, START)
    files = rotate({**before, name: b"garbage"}, HOSTS, PERIOD, START)
    assert files["tls.crt"] in before["ca.crt"]
    assert rotate(files, HOSTS, PERIOD, START) is files


def test_expired_certificates_and_those_for_another_service_are_replaced():
    before = rotate({}, HOSTS, PERIOD, START)
    years_later = START + PERIOD * 10
    assert valid(rotate(before, HOSTS, PERIOD, years_later), years_later)
    assert rotate(before, ["other.svc"], PERIOD, START)["tls.crt"] not in before["ca.crt"]


def test_a_damaged_bundle_is_mended_without_a_new_certificate():
    before = rotate({}, HOSTS, PERIOD, START)
    assert rotate({**before, "ca.crt": b"garbage"}, HOSTS, PERIOD, START) == before
