"""Random keys in the formats that providers publish. None of them is a valid credential."""

import base64
import json
import random
import re
import string

_ALPHABETS = {
    "a": string.ascii_letters + string.digits,
    "u": string.ascii_letters + string.digits + "-_",
    "b": string.ascii_letters + string.digits + "+/",
    "h": "0123456789abcdef",
    "C": string.ascii_uppercase + "234567",
    "l": string.ascii_letters,
    "d": string.digits,
}


def _encode_jwt_part(fields):
    return base64.urlsafe_b64encode(json.dumps(fields).encode()).decode().rstrip("=")


_JWT_HEADER = _encode_jwt_part({"alg": "HS256", "typ": "JWT"})
_JWT_CLAIMS = _encode_jwt_part({"sub": "1234", "exp": 1})
# <a36> stands for 36 characters of the alphabet "a". The secret itself is between bars, if any.
FORMATS = {
    "OpenAI": "sk-<a48>",
    "OpenAI project": "sk-proj-<u74>T3BlbkFJ<u74>",
    "Anthropic": "sk-ant-api03-<u93>AA",
    "AWS key id": "AKIA<C16>",
    "AWS secret": "aws_secret_access_key = |<b40>|",
    "Azure storage": "AccountName=logs;AccountKey=|<b86>==|;EndpointSuffix=core.windows.net",
    "Google": "AIza<u35>",
    "GitHub": "ghp_<a36>",
    "GitHub fine-grained": "github_pat_<a22>_<a59>",
    "GitLab": "glpat-<u20>",
    "Slack": "xoxb-<d12>-<d13>-<a24>",
    "Slack webhook": "https://hooks.slack.com/services/T<C8>/B<C10>/<a24>",
    "Stripe": "sk_live_<a24>",
    "Twilio": "SK<h32>",
    "SendGrid": "SG.<u22>.<u43>",
    "Mailchimp": "<h32>-us<d2>",
    "npm": "npm_<a36>",
    "PyPI": "pypi-AgEIcHlwaS5vcmc<u80>",
    "Hugging Face": "hf_<l34>",
    "Groq": "gsk_<a52>",
    "DigitalOcean": "dop_v1_<h64>",
    "Databricks": "dapi<h32>",
    "Shopify": "shpat_<h32>",
    "Telegram": "<d10>:AA<u33>",
    "JWT": f"{_JWT_HEADER}.{_JWT_CLAIMS}.<u43>",
    "private key": "-----BEGIN PRIVATE KEY-----\n|<b64>\n<b64>\n<b20>|\n-----END PRIVATE KEY-----",
    "URL password": "postgres://app:|<a16>|@db.internal:5432/app",
    "password": 'DB_PASSWORD="|<a14>|"',
    "API key": "api_key: |<h32>|",
    "bearer token": "Authorization: Bearer |<a40>|",
}
_CONTEXTS = ["{}", "It is {} now.", "config:\n  {}\n  retries: 3", "I tried ({}) twice"]


def generate_keys(count, seed):
    """Yield `count` tuples for each format: its name, a text, and the secret in that text."""
    rng = random.Random(seed)

    def generate_characters(match):
        return "".join(rng.choices(_ALPHABETS[match[1]], k=int(match[2])))

    for name, template in FORMATS.items():
        for _ in range(count):
            parts = re.sub(r"<(\w)(\d+)>", generate_characters, template).split("|")
            yield name, rng.choice(_CONTEXTS).format("".join(parts)), parts[len(parts) // 2]
