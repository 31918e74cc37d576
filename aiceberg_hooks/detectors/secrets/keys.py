"""Credentials that are identified by their format: provider API keys and JSON Web Tokens."""

import re
from collections.abc import Iterator

from ...core.verdicts import Span
from ..patterns import Pattern, PatternMatch, get_preceding, is_in_url

_PROVIDER_KEYS = {
    "anthropic": r"sk-ant-[\w-]{20,}",
    "openai": r"sk-(proj|svcacct|admin|None)-[\w-]{20,}|sk-[A-Za-z0-9]{20,}",
    "openrouter": r"sk-or-v1-[0-9a-f]{32,}",
    "aws": r"(AKIA|ASIA|ABIA|ACCA)[A-Z0-9]{16}\b",
    "bedrock": r"(ABSK|bedrock-api-key-)[A-Za-z0-9+/]{30,}=*",
    "google": r"AIza[\w-]{35,}|GOCSPX-[\w-]{24,}|ya29\.[\w.-]{30,}[\w-]|AQ\.[\w-]{30,}",
    "github": r"gh[pousr]_(\d+_[\w.-]{30,}[\w-]|[A-Za-z0-9]{30,})|github_pat_\w{40,}",
    "gitlab": r"gl([a-z]{1,5}t|oas)-[\w-]{20,}(\.[\w-]+)*|GR1348941[\w-]{20,}",
    "slack": r"x(ox[abeprs]|app)-[A-Za-z0-9-]{20,}"
    r"|https://hooks\.slack\.com/[a-z]+/[\w/+]{30,}",
    "stripe": r"[sr]k_(live|test|prod|org)_[A-Za-z0-9_]{16,}|whsec_[A-Za-z0-9+/]{24,}",
    "twilio": r"SK[0-9a-f]{32}\b",
    "sendgrid": r"SG\.[\w-]{20,}\.[\w-]{30,}",
    "mailgun": r"key-[0-9a-f]{32}\b",
    "mailchimp": r"[0-9a-f]{32}-us\d\d?\b",
    "npm": r"npm_[A-Za-z0-9]{36,}",
    "pypi": r"pypi-AgE[\w-]{40,}",
    "rubygems": r"rubygems_[0-9a-f]{48}",
    "docker": r"dckr_pat_[\w-]{24,}",
    "huggingface": r"hf_[A-Za-z0-9]{30,}",
    "groq": r"gsk_[A-Za-z0-9]{40,}",
    "xai": r"xai-[A-Za-z0-9]{40,}",
    "perplexity": r"pplx-[A-Za-z0-9]{40,}",
    "replicate": r"r8_[A-Za-z0-9]{30,}",
    "nvidia": r"nvapi-[\w-]{40,}",
    "pinecone": r"pcsk_\w{40,}",
    "tavily": r"tvly-[\w-]{28,}",
    "langsmith": r"lsv2_(pt|sk)_[0-9a-f]{32}_[0-9a-f]{10}",
    "digitalocean": r"do[opr]_v1_[0-9a-f]{64}",
    "databricks": r"dapi[0-9a-f]{32}(-\d)?",
    "shopify": r"shp(at|ca|pa|ss)_[0-9a-fA-F]{32}",
    "square": r"sq0(atp|csp)-[\w-]{22,}",
    "linear": r"lin_api_[A-Za-z0-9]{40}",
    "notion": r"(ntn|secret)_[A-Za-z0-9]{43,}",
    "atlassian": r"ATATT3[\w=-]{40,}",
    "postman": r"PMAK-[0-9a-f]{24}-[0-9a-f]{34}",
    "vault": r"hv[sb]\.[\w-]{24,}",
    "doppler": r"dp\.(pt|st|sa)\.[\w.-]{40,}",
    "grafana": r"gl(sa|c)_[\w+/=]{32,}",
    "sentry": r"sntry[su]_[\w+/=]{40,}",
    "supabase": r"sbp_[0-9a-f]{40}|sb_secret_[\w-]{24,}",
    "newrelic": r"NRAK-[A-Z0-9]{27}",
    "age": r"AGE-SECRET-KEY-1[A-Z0-9]{58}",
    "telegram": r"\d{8,10}:AA[\w-]{32,}",
    "discord": r"[MNO][\w-]{23,25}\.[\w-]{6}\.[\w-]{27,}"
    r"|https://discord(app)?\.com/api/webhooks/\d+/[\w-]{60,}",
    "jwt": r"eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]{10,}",
}
_PLACEHOLDER = re.compile(rb"(?i)x{8}|your[_-]|[_-]here|EXAMPLE$|^gl[a-z]+(?-i:(-[a-z]{2,12})+)$")
_TOKEN_ASSIGNMENT = re.compile(rb"""(?i)token["']? ?[:=] ?["']?$""")


def _validate_key(data: bytes, start: int, end: int) -> Iterator[Span]:
    if not _PLACEHOLDER.search(data[start:end]):
        yield start, end


def _validate_key_or_handle(data: bytes, start: int, end: int) -> Iterator[Span | PatternMatch]:
    """Mask the value in a signed URL or a `*_token` field, where a tool needs it restored."""
    if is_in_url(data, start) or _TOKEN_ASSIGNMENT.search(get_preceding(data, start)):
        yield PatternMatch(start, end, "mask")
    elif data.startswith(b"eyJ", start):  # common in generated test fixtures
        yield PatternMatch(start, end, "redact", may_be_synthetic=True)
    else:
        yield from _validate_key(data, start, end)


PATTERNS = [
    Pattern(
        f"secret.{provider}",
        rf"\b({regex})".encode(),
        _validate_key_or_handle if provider in ("jwt", "aws") else _validate_key,
    )
    for provider, regex in _PROVIDER_KEYS.items()
]
