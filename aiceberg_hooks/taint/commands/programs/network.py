"""Clients of remote hosts, services and databases."""

import posixpath
import re

from ....messages.urls import find_destinations
from ..analysis import UNKNOWN
from .arguments import parse_arguments
from .invocation import Invocation, analyze_subcommands, find_url_arguments, register_programs

# The options that take a value: output files, options that choose another host, and the others.
_CURL_OPTIONS = (
    "o D c output output-dir",
    "x K proxy config resolve connect-to unix-socket socks5 socks5-hostname preproxy doh-url",
    "X H d F u A b e m w T r request header data data-raw data-binary data-urlencode json form "
    "user user-agent cookie max-time connect-timeout retry retry-delay write-out upload-file url",
)
_WGET_OPTIONS = (
    "O o P output-document directory-prefix",
    "e i execute input-file",
    "T t U header timeout post-data post-file user-agent",
)


@register_programs("curl wget http https xh aria2c lynx w3m")
def _analyze_http_client(call: Invocation) -> None:
    outputs, routes, others = _WGET_OPTIONS if call.name == "wget" else _CURL_OPTIONS
    parsed = call.parse(f"{outputs} {routes} {others}")
    urls = parsed.operands + parsed.get_values("url")
    if call.name in ("http", "https", "xh"):  # HTTPie: a method, the URL, then request items
        urls = [re.sub("^:", "localhost:", url) for url in urls if not url.isupper()][:1]
    call.collector.add_connection(
        [call.name], [*urls, UNKNOWN] if parsed.has_option(routes) else urls
    )
    paths = parsed.get_values(outputs)
    if not paths and (call.name == "wget" or parsed.has_option("O remote-name")):
        paths = [posixpath.basename(url.partition("?")[0]) or "index.html" for url in urls]
    call.write(paths)


@register_programs("ssh sftp")
def _analyze_ssh(call: Invocation) -> None:
    parsed = call.parse("p P i l o F J L R D", stop_at_operand=True)
    call.collector.add_connection([call.name], parsed.operands[:1] + parsed.get_values("J"))
    if remote_command := " ".join(parsed.operands[1:]):
        with call.collector.change_directory(UNKNOWN):
            call.collector.analyze(remote_command, "shell")
    if parsed.has_option("F") or re.search(
        r"(?i)command|hostname|proxy", "".join(parsed.get_values("o"))
    ):
        call.add("unparsed")


@register_programs("ftp telnet nc ncat netcat ping ping6 traceroute dig nslookup host whois nmap")
def _analyze_network_client(call: Invocation) -> None:
    parsed = call.parse("c e p w W t i q x")
    # Other operands are ports, dig's options and record types.
    hosts = [o.lstrip("@") for o in parsed.operands if not re.fullmatch(r"\d{1,5}|\+.*|[A-Z]+", o)]
    call.collector.add_connection([call.name], hosts)
    if call.name in ("nc", "ncat", "netcat") and parsed.has_option("c e x exec sh-exec"):
        call.add("unparsed")


@register_programs("socat getent")
def _analyze_opaque_client(call: Invocation) -> None:
    call.collector.add_connection([call.name], [UNKNOWN])


@register_programs("mail mailx sendmail mutt")
def _analyze_mailer(call: Invocation) -> None:
    addresses = [d for d in find_destinations(" ".join(call.arguments)) if d.kind == "email"]
    call.add("network", *(address.key for address in addresses))
    call.collector.destinations.update(addresses)


@register_programs(
    """aws gcloud gsutil az gh glab kubectl helm terraform tofu pulumi ansible ansible-playbook
    heroku vercel netlify fly flyctl firebase wrangler rclone s3cmd ngrok cloudflared twine vault
    docker podman docker-compose redis-cli mongo mongosh"""
)
def _analyze_service_client(call: Invocation) -> None:
    """Analyze a client that acts on a remote service or a daemon, outside any workspace."""
    operands = call.parse().operands
    is_local = call.name.startswith(("docker", "podman", "terraform", "tofu", "helm"))
    if is_local and re.match(
        r"(?:compose )?(?:ps|images|logs|inspect|version|fmt|validate|lint)\b",
        " ".join(operands[:2]),
    ):
        return
    verbs = [call.name, *operands[:2]]
    is_daemon = call.name.startswith(("docker", "podman", "redis", "mongo"))
    if is_daemon and call.collector.workspace and "build" in operands[:2]:
        return
    if is_daemon:
        call.collector.add("unparsed", verbs, operands[2:])
    if (urls := find_url_arguments(call.arguments)) or not is_daemon:
        call.collector.add_connection(verbs, urls)
    analyze_subcommands(call, [operand.lower() for operand in operands])


@register_programs("psql mysql mariadb sqlite3 duckdb")
def _analyze_database_client(call: Invocation) -> None:
    collector = call.collector
    arguments = [
        a for a in call.arguments if call.name == "psql" or not a.startswith("-p")
    ]  # password
    parsed = parse_arguments(arguments, "c e command execute h host U u d f file")
    statements, hosts = parsed.get_values("c e command execute"), parsed.get_values("h host")
    if call.name in ("sqlite3", "duckdb"):  # a file and statements; options take no value
        statements, hosts = [a for a in call.arguments if not a.startswith("-")][1:], []
    hosts += find_url_arguments(call.arguments) + re.findall(
        r"\bhost=(\S+)", " ".join(parsed.operands)
    )
    if hosts:
        collector.add_connection([call.name], hosts)
    for statement in statements or [UNKNOWN if call.stdin is None else call.stdin]:
        if not re.fullmatch(r"(?:\.(?:tables|schema|indexes|dump)|\\[dl]\w*\+?)[\w .]*", statement):
            collector.analyze(statement, "sql")
    if parsed.has_option("file") or (call.name == "psql" and parsed.has_option("f")):
        call.add("unparsed")
