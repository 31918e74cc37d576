"""Programs that change files, permissions or the system."""

import posixpath
import re

from ..analysis import UNKNOWN
from .arguments import parse_arguments
from .invocation import Invocation, find_url_arguments, register_programs

_REMOTE_PATH = re.compile(r"[^/:]+(?=:)")


@register_programs("rm rmdir unlink shred trash rimraf")
def _analyze_removal(call: Invocation) -> None:
    parsed = call.parse()
    recursive = parsed.has_option("r R recursive") or call.name in ("trash", "rimraf")
    call.collector.add_file_change("delete", [call.name], parsed.operands, recursive=recursive)


@register_programs("gzip gunzip bzip2 bunzip2 xz unxz zstd")
def _analyze_compressor(call: Invocation) -> None:
    if not (parsed := call.parse()).has_option("c l t stdout"):
        call.write(parsed.operands)


@register_programs("patch")
def _analyze_patch(call: Invocation) -> None:
    parsed = call.parse("d directory o output i p")
    call.write([".", *parsed.operands, *parsed.get_values("d directory o output")])
    call.write(call.list_patched_files())


@register_programs("touch mkdir tee truncate mkfifo")
def _analyze_writer(call: Invocation) -> None:
    parsed = call.parse("s size" if call.name == "truncate" else "")
    call.write(parsed.operands)
    if call.name == "tee":
        for path in parsed.operands:
            resolved = call.collector.resolve_path(path) - {UNKNOWN}
            call.collector.written_files.update(dict.fromkeys(resolved, call.stdin or UNKNOWN))


@register_programs("cp mv ln install rsync scp")
def _analyze_copy(call: Invocation) -> None:
    is_remote_capable = call.name in ("rsync", "scp")
    parsed = call.parse("e P i o exclude" if is_remote_capable else "t target-directory m o g")
    operands = parsed.operands + (
        [] if is_remote_capable else parsed.get_values("t target-directory")
    )
    hosts = [match[0] for path in operands if (match := _REMOTE_PATH.match(path))]
    if is_remote_capable and (hosts or UNKNOWN in "".join(operands)):
        call.collector.add_connection([call.name], find_url_arguments(operands) or hosts)
    if not operands or (is_remote_capable and _REMOTE_PATH.match(operands[-1])):
        return
    *sources, target = operands
    call.write([target])
    if call.collector.is_in_workspace(target) and not posixpath.splitext(target)[1]:  # a directory
        call.write([posixpath.join(target, posixpath.basename(source)) for source in sources])
    if call.name in ("mv", "ln"):  # a link gives write access to its source
        call.collector.add_file_change("modify", [call.name], sources, recursive=call.name == "mv")
    if any(name.startswith("delete") for name, _ in parsed.options):
        call.collector.add_file_change("delete", [call.name], [target], recursive=True)


@register_programs("dd")
def _analyze_dd(call: Invocation) -> None:
    call.write([argument[3:] for argument in call.arguments if argument.startswith("of=")])


@register_programs("zip unzip")
def _analyze_zip(call: Invocation) -> None:
    parsed = call.parse("d x")
    if call.name == "zip":
        call.write(parsed.operands if parsed.has_option("m") else parsed.operands[:1])
    elif not parsed.has_option("l p t"):
        call.write(parsed.get_values("d") or ["."])


@register_programs("tar")
def _analyze_tar(call: Invocation) -> None:
    arguments = [f"-{a}" if i == 0 and a.isalpha() else a for i, a in enumerate(call.arguments)]
    parsed = parse_arguments(arguments, "f file C directory exclude")
    if parsed.has_option("I F P to-command checkpoint-action use-compress-program remove-files"):
        call.add("unparsed")
    if hosts := [m[0] for path in parsed.get_values("f file") if (m := _REMOTE_PATH.match(path))]:
        call.collector.add_connection(["tar"], hosts)
    if parsed.has_option("x extract get"):
        call.write(parsed.get_values("C directory") or ["."])
    elif not parsed.has_option("t list"):
        call.write(parsed.get_values("f file"))


@register_programs("chmod chown chgrp chattr setfacl")
def _analyze_permission_change(call: Invocation) -> None:
    arguments = [a for a in call.arguments if not re.fullmatch(r"-[Rfvh]+|--[a-z-]*", a)]
    if call.name == "chmod" and re.fullmatch(
        r"[ugoa]*[-+=][rwxX]+|0?[0-7]{3}", "".join(arguments[:1])
    ):
        call.collector.add_file_change("access", [call.name], arguments[1:], recursive=True)
    else:
        call.add("access", *arguments[1:])


@register_programs(
    """useradd userdel usermod adduser deluser groupadd gpasswd passwd chpasswd visudo ssh-keygen
    ssh-add ssh-copy-id iptables nft ufw firewall-cmd setenforce setcap security"""
)
def _analyze_access_change(call: Invocation) -> None:
    call.add("access", *call.parse().operands)


@register_programs(
    """systemctl service launchctl crontab at shutdown reboot halt poweroff mount umount sysctl
    modprobe mkfs mkfs.ext4 fdisk parted wipefs kill pkill killall alias dropdb createdb"""
)
def _analyze_system_change(call: Invocation) -> None:
    parsed = call.parse()
    is_query = any(re.match(r"status|list|show|is-", operand) for operand in parsed.operands[:2])
    if call.name in ("systemctl", "service", "launchctl") and is_query:
        return
    # An agent stops the servers that it has started. Process 1 and -1 stand for the whole system.
    is_own_process = call.name == "kill" and "1" not in [a.lstrip("-") for a in call.arguments]
    if call.arguments != ["-l"] and not (is_own_process and call.collector.workspace):
        call.add("delete" if call.name in ("dropdb", "wipefs") else "modify", *parsed.operands)
