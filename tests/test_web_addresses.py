"""Only pure functions: nothing here is contacted."""

from contextlib import suppress
from ipaddress import IPv4Address

import pytest
from hypothesis import given
from hypothesis import strategies as st

from treadle.core.addresses import canonical_host, parse_address, scope_of
from treadle.core.errors import ToolError

SCOPES = {
    "local": """127.0.0.1 127.9.9.9 0.0.0.0 :: ::1 ::ffff:127.0.0.1 169.254.169.254 fe80::1 100.100.100.200
        fd00:ec2::254 64:ff9b::a9fe:a9fe 2002:7f00:1:: localhost app.localhost""",
    "private": """10.0.0.1 172.16.0.1 192.168.1.1 100.64.0.1 198.18.0.1 224.0.0.1 255.255.255.255 fd12::1 fec0::1
        ::ffff:10.0.0.1 64:ff9b::a00:1 ::7f00:1 router printer.local metadata.google.internal""",
    "public": "8.8.8.8 172.32.0.1 2606:4700::1 64:ff9b::808:808 example.com localhost.example.com",
}


@pytest.mark.parametrize("scope", SCOPES)
def test_scopes(scope):
    assert [host for host in SCOPES[scope].split() if scope_of(host) != scope] == []


def test_only_a_fake_ip_is_public_for_having_been_resolved():
    found = [scope_of(ip, resolved=True) for ip in ("198.18.0.7", "198.19.255.1", "10.0.0.1", "127.0.0.1")]
    assert found == ["public", "public", "private", "local"]


@given(st.ip_addresses(v=4))
def test_every_spelling_of_an_address_is_the_same_host(address: IPv4Address):
    number, octal = int(address), ".".join(f"0{part:o}" for part in address.packed)
    spellings = (str(number), hex(number), octal, f"{address}.", f"::ffff:{address}", str(address).replace(".", "。"))
    assert set(map(canonical_host, spellings)) == {str(address)}


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        (" HTTP://Example.COM.:80#top", "http://example.com/"),
        ("example.com/a b?q=1", "https://example.com/a%20b?q=1"),
        ("localhost:3000", "http://localhost:3000/"),
        ("https://例子.测试/文?词=%20", "https://xn--fsqu00a.xn--0zwm56d/%E6%96%87?%E8%AF%8D=%20"),
        ("https://good.test@evil.test/", "https://evil.test/"),
        ("https://good.test\\@evil.test/", "https://good.test/@evil.test/"),
        ("http://[0:0::1]:8/a\r\nb", "http://[::1]:8/ab"),
    ],
)
def test_an_address_has_one_spelling(url, expected):
    assert str(parse_address(url)) == expected


@pytest.mark.parametrize(
    "url", ["", "a b", "http://", "http://a:b/", "http://a:99999", "http://[x", "http://a..b", "http://%61", "data:,x"]
)
def test_what_is_no_web_address_is_refused(url):
    with pytest.raises(ToolError, match="address"):
        parse_address(url)


@given(st.lists(st.sampled_from([*"/\\@:.[]#?% a1文。\0\ud800", "http://", "::1", "0x7f"]), max_size=10))
def test_the_host_that_is_judged_is_the_host_that_is_shown(pieces):
    with suppress(ToolError):
        address = parse_address("".join(pieces))
        assert str(address).isascii()
        assert parse_address(str(address))[:4] == address[:4]
