from contextlib import suppress
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from earpiece.errors import UsageError
from earpiece.store.connection import parse_redis_url


@pytest.mark.parametrize(
    ("url", "kind", "hosts", "name", "db"),
    [
        ("redis://cache", "single", [("cache", 6379)], "", 0),
        (" REDIS://cache:7000/3/\n", "single", [("cache", 7000)], "", 3),
        ("rediss://[::1]:7000?db=2", "single", [("::1", 7000)], "", 2),
        ("unix:///run/redis.sock?db=1", "unix", [], "/run/redis.sock", 1),
        ("redis+sentinel://a,b:1/main/2", "sentinel", [("a", 26379), ("b", 1)], "main", 2),
        ("rediss+cluster://a:1,b_2/0", "cluster", [("a", 1), ("b_2", 6379)], "", 0),
    ],
)
def test_forms(url, kind, hosts, name, db):
    address = parse_redis_url(url)
    assert (address.kind, address.hosts, address.name) == (kind, hosts, name)
    assert address.options.get("db", 0) == db
    assert address.options.get("ssl", False) == url.startswith("rediss")


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("cache:6379", "must start with one of redis://"),
        ("tcp://:hunter2@cache", "must start with"),
        ("redis://", "needs HOST"),
        ("redis://:hunter2@cache:99999", "needs HOST"),
        ("redis://:hunter2", "needs HOST"),
        ("redis://:hunter2/x@cache", "write / as %2F"),
        ("redis://:x?hunter2@cache", "write / as %2F"),
        ("redis://:hunter2#@cache", "write / as %2F"),
        ("redis://hunter2@cache", "follows a colon"),
        ("redis://a,b", "redis\\+sentinel://"),
        ("redis://cache/hunter2", "by a number"),
        ("redis://cache?pasword=hunter2", "Did you mean 'password'"),
        ("redis://cache?ssl_ca_certs=ca.pem", "starts with rediss"),
        ("rediss://cache?ssl_ca_certs=no-such.pem", "no-such.pem, and there is no such file"),
        ("rediss://cache?ssl_cert_reqs=off", "required or none"),
        ("redis+sentinel://:hunter2@a", "primary's name"),
        ("redis+cluster://a/1", "only number 0"),
        ("redis://cache?socket_timeout=hunter2", "socket_timeout"),
        ("redis://cache?decode_responses=true", "unknown option"),
        ("unix://", "socket's path"),
    ],
)
def test_a_bad_url_is_explained_without_its_password(url, message):
    with pytest.raises(UsageError, match=message) as raised:
        parse_redis_url(url)
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    "start", ["redis://a", "unix:///a", "redis+sentinel://a/main", "redis+cluster://a"]
)
def test_options_reach_the_client_with_their_types(start):
    options = parse_redis_url(f"{start}?socket_timeout=5&password=a+b%26").options
    assert options == {"socket_timeout": 5.0, "password": "a+b&"}


@given(st.text(), st.text(min_size=1))
def test_any_login_arrives_and_is_not_shown(user, password):
    address = parse_redis_url(f"redis://{quote(user, safe='')}:{quote(password, safe='')}@cache")
    assert address.options == {"password": password} | ({"username": user} if user else {})
    assert repr(address) == repr(parse_redis_url("redis://cache"))


@given(
    st.sampled_from(["redis", "rediss", "unix", "redis+sentinel", "redis+cluster"]),
    st.text("a1٣:/?#@&=[],% \n"),
)
def test_any_text_is_read_or_refused(scheme, rest):
    with suppress(UsageError):
        assert str(parse_redis_url(f"{scheme}://{rest}"))
