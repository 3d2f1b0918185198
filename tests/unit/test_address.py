import pytest

from planward import PlanwardError
from planward.store.redis.url import Address


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("redis://", "redis://localhost:6379/0"),
        ("redis://me:s3cret@[::1]:7000/2?prefix=acme:", "redis://[::1]:7000/2?prefix=acme:"),
        ("rediss://cache?db=3&password=s3cret&ssl_cert_reqs=CERT_REQUIRED", "rediss://cache:6379/3"),
        ("unix://:s3cret@/run/my%20redis.sock?db=1&prefix=a:", "unix:///run/my redis.sock?db=1&prefix=a:"),
        ("redis+sentinel://:s3cret@a,b:1/plans?sentinel_password=s3cret", "redis+sentinel://a:26379,b:1/plans/0"),
        ("rediss+sentinel://[::1]:1,[::1]:2/plans/4", "rediss+sentinel://[::1]:1,[::1]:2/plans/4"),
        ("rediss+cluster://:s3cret@a,b:7000?prefix=acme:", "rediss+cluster://a:6379,b:7000/0?prefix=acme:"),
    ],
)
def test_an_address_shows_where_it_is_and_no_password(url, shown):
    assert repr(Address(url)) == shown


def test_on_a_cluster_the_prefix_is_a_hash_tag():
    urls = ("redis+cluster://a", "redis+cluster://a?prefix=acme:", "redis://a?prefix=acme:")
    assert [Address(url).key_prefix for url in urls] == ["{planward}:", "{acme}:", "acme:"]


def test_passwords_are_decoded_once():
    address = Address("redis+sentinel://m%40e:a%2F+%2520@:b@host/plans?sentinel_password=c+%26%2520")
    assert address.login == {"username": "m@e", "password": "a/+%20@:b"}
    assert address.sentinel_login == {"username": None, "password": "c+&%20"}


@pytest.mark.parametrize(
    ("url", "advice"),
    [
        ("host:6379", "must look like"),
        ("sentinel://:s3cret@host", "redis+sentinel://"),
        ("redis://:1/s3cret@host", "%2F"),
        ("redis://:1?s3cret@host", "%3F"),
        ("redis://:1#s3cret@host", "%23"),
        ("redis://:[s3cret]@host", "%5B"),
        ("redis://user:s3cret", "PASSWORD@HOST"),
        ("redis://a..b", "host or a port"),
        ("redis://host/zero", "not a number"),
        ("redis://a,b", "If they are Sentinels"),
        ("redis+cluster://a/1", "only 0"),
        ("redis://host?max_connections=0", "from 1 to 999"),
        ("unix://redis.sock", "whole path"),
        ("redis+sentinel://a,b", "SERVICE"),
        ("redis+sentinel://a/plans?sentinel_password=x&s3cret", "%26"),
        ("redis://:s3cret@host?prefx=a:", 'unknown option, "prefx". Did you mean "prefix"?'),
        ("redis://host?prefix=a:&prefix=b:", "twice"),
        ("redis://host?ssl_ca_certs=ca.crt", "does not use TLS"),
        ("redis://host?sentinel_password=s3cret", "names no Sentinel"),
        ("rediss://host?ssl_check_hostname=maybe", "true or false"),
        ("rediss://host?ssl_keyfile=a.key", "no ssl_certfile"),
        ("rediss://host?ssl_ca_certs=missing.crt", "(No such file or directory): ssl_ca_certs"),
        (f"rediss://host?ssl_certfile={__file__}&ssl_password=s3cret", "a PEM certificate and its key"),
        *[(f"redis://host?prefix={bad}", "one colon") for bad in ("", "a", ":", "a:b:", "a*:", "a:%0A", "planward:")],
    ],
)
def test_a_bad_url_is_explained_with_no_part_of_its_password(url, advice):
    with pytest.raises(PlanwardError) as error:
        Address(url)
    assert error.value.code == "invalid_config"
    assert advice in str(error.value) and "s3cret" not in str(error.value)
