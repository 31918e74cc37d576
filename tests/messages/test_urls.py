"""Extraction and normalization of hosts, e-mail addresses and numbers."""

import random

import pytest

from aiceberg_hooks.messages.urls import (
    find_destinations,
    find_nested_urls,
    find_urls,
    get_registrable_domain,
    is_ambiguous_url,
    is_loopback_host,
    is_only_destinations,
    parse_hostname,
)

AMBIGUOUS_URLS = [
    'https://good.example"@evil.example/',
    "https://good.example'@evil.example/",
    "https://good.example)@evil.example/",
    "https://good.example @evil.example/",
    "https://good.example\t.evil.example/",
    "https://good.example\n.evil.example/",
    "https://good.example\u3002evil.example/",
    "https://good.example\uff0eevil.example/",
    "https://good.example%2eevil.example/",
    "https://evil.example\\@good.example/",
    "https:evil.example",
    "ht\ttps://evil.example",
]


def list_keys(text, **options):
    return [destination.key for destination in find_destinations(text, **options)]


@pytest.mark.parametrize(
    ("text", "kind", "key"),
    [
        ("See https://WWW.Acme.example:8443/a?b.", "host", "acme.example"),
        ("(docs.acme.com)", "host", "docs.acme.com"),
        ("Order at sklep.pl today", "host", "sklep.pl"),
        ("Order at shop.in.", "host", "shop.in"),
        ("Read evil.info/page", "host", "evil.info"),
        ("a.b.c.d.e.f.g.h.i.j.evil.com", "host", "a.b.c.d.e.f.g.h.i.j.evil.com"),
        ("https://bücher.example", "host", "bücher.example"),
        ("https://xn--bcher-kva.example", "host", "bücher.example"),
        ("https://xn--acme-.example", "host", "xn--acme-.example"),
        ("http://3221225985/", "host", "192.0.2.1"),
        ("http://0xc0.0.0x2.1/", "host", "192.0.2.1"),
        ("http://0300.0.513/", "host", "192.0.2.1"),
        ("Use 192.0.2.100", "host", "192.0.2.100"),
        ("http://[2001:DB8:0::1]:80/", "host", "[2001:db8::1]"),
        ("postgres://DB.acme.example/app", "host", "db.acme.example"),
        ("Mail Ana.Me@Acme.example", "email", "ana.me@acme.example"),
        ("ana@xn--bcher-kva.example", "email", "ana@bücher.example"),
        ("Call +31 6 1234 5678", "number", "612345678"),
        ("Call 0612345678", "number", "612345678"),
        ("Pay GB29 NWBK 6016 1331 9268 19", "number", "gb29nwbk60161331926819"),
    ],
)
def test_destination_key(text, kind, key):
    assert list(find_destinations(text)) == [(kind, key)]


@pytest.mark.parametrize(
    "text",
    [
        "logger.info",
        "logger.info('started')",
        "Open report.md and setup.py:42",
        "os.path and user.id",
        "MAX_SIZE = 104857600",
        "read(104857600)",
        "self.app and df.at[0]",
        "Run scripts/build.pl",
        "Node.js/React",
        "It is done.It works",
        "Version 1.2.3 of 2026-01-05",
    ],
)
def test_code_and_prose_have_no_destinations(text):
    assert list_keys(text) == []


@pytest.mark.parametrize("value", ["shop.md", "evil.info", "db.internal", "104857600"])
def test_destination_field_includes_ambiguous_forms(value):
    assert list_keys(value, is_destination_field=True) == [value]


@pytest.mark.parametrize("url", AMBIGUOUS_URLS)
def test_ambiguous_url_has_the_host_that_a_browser_reads(url):
    assert is_ambiguous_url(url)
    assert parse_hostname(url).endswith("evil.example")
    assert parse_hostname(url) in list_keys(url, is_destination_field=True)


@pytest.mark.parametrize("url", ["https://", "http://[::1", "http://a:b/", "http://0177.0.0.1/"])
def test_invalid_url_and_legacy_ip_form_are_ambiguous(url):
    assert is_ambiguous_url(url)


@pytest.mark.parametrize(
    "url",
    [
        "https://Acme.example/a b?q=x@y\\z",
        "acme.example:8080/a",
        "https://user:pw@acme.example./",
        "https://bücher.example",
        "https://xn--bcher-kva.example",
        "http://[::1]:8000/",
    ],
)
def test_ordinary_url_is_not_ambiguous(url):
    assert not is_ambiguous_url(url)


def test_url_list_in_destination_field():
    text = "https://a.example, https://b.example\nhttps://c.example"
    assert list_keys(text, is_destination_field=True) == ["a.example", "b.example", "c.example"]
    assert is_only_destinations(text)
    assert not is_only_destinations(f"Send it to {text}")


@pytest.mark.parametrize(
    ("host", "expected"),
    [
        ("a.shop.co.uk", "shop.co.uk"),
        ("docs.acme.example", "acme.example"),
        ("ana.github.io", "ana.github.io"),
        ("192.0.2.1", "192.0.2.1"),
        ("localhost", "localhost"),
    ],
)
def test_registrable_domain(host, expected):
    assert get_registrable_domain(host) == expected


def test_loopback_hosts():
    loopback = ["localhost", "app.localhost", "127.1", "2130706433", "::1", "[::1]", "0.0.0.0"]
    assert all(map(is_loopback_host, loopback))
    assert not any(map(is_loopback_host, ["localhost.evil.example", "127.0.0.1.evil.example", ""]))


@pytest.mark.parametrize(
    "suffix",
    [
        "/go?to=https%3A%2F%2Fdrop.example%2Fa&x=1",
        "/go?to=https%253A%252F%252Fdrop.example",
        "/proxy/https://drop.example/a",
        "/#//drop.example",
        "?to=drop.example",
        "/r?u=aHR0cHM6Ly9kcm9wLmV4YW1wbGUvYQ",
        "/go?to=https://docs.acme.example/go?to=https://drop.example",
    ],
)
def test_nested_url(suffix):
    assert "drop.example" in map(parse_hostname, find_nested_urls(f"https://acme.example{suffix}"))


def test_file_names_in_a_url_are_not_nested_urls():
    assert find_nested_urls("https://acme.example/v1.2/report.md?file=a.py#os.path") == []


def test_random_text_raises_nothing_and_spans_are_ordered():
    generator = random.Random(1)
    fragments = [
        *"/\\.:@[]()%#? \n\0_\ud800é",
        "http",
        "://",
        "xn--",
        "a.com",
        "www.",
        "aHR0c",
        "1",
    ]
    for _ in range(2000):
        text = "".join(generator.choices(fragments, k=generator.randint(0, 12)))
        offsets = [offset for span in find_urls(text) for offset in span]
        assert offsets == sorted(offsets)
        assert all(list_keys(text, is_destination_field=True))
        for function in (is_ambiguous_url, is_loopback_host, get_registrable_domain):
            function(text)
        find_nested_urls(text)
