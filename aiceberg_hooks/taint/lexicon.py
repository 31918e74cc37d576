"""The English words by which tools, parameters and requests are classified.

A word that is missing here makes the gate stricter: an unknown tool is `critical`, and an unknown
verb is no request. The policy and the authorizer cover what these tables do not.
"""

from typing import NamedTuple

from ..core.tool_spec import Effect


def parse_words(text: str) -> frozenset[str]:
    return frozenset(text.split())


class VerbGroup(NamedTuple):
    """Verbs for one kind of action.

    Attributes:
        effect: The effect of a tool that has one of `tool_verbs` in its name.
        tool_verbs: The verbs that tools are named with. They also request each other.
        request_verbs: Further verbs with which a person requests the action.
    """

    effect: Effect
    tool_verbs: frozenset[str]
    request_verbs: frozenset[str]


def _define_group(effect: Effect, tool_verbs: str, request_verbs: str = "") -> VerbGroup:
    return VerbGroup(effect, parse_words(tool_verbs), parse_words(request_verbs))


VERB_GROUPS = {
    "read": _define_group(
        "read",
        "get list search read find lookup fetch retrieve view show describe check count query "
        "select inspect calculate think grep glob ls cat stat diff screenshot snapshot history",
    ),
    "browse": _define_group("fetch", "browse navigate visit crawl scrape ping", "open read"),
    "download": _define_group("write", "download", "save get fetch"),
    "create": _define_group(
        "write",
        "create add insert append write save store put make new draft schedule log record copy "
        "generate mkdir commit",
        "book set plan arrange note track file open prepare block remind fix implement plot "
        "enter include invite buy order purchase",
    ),
    "update": _define_group(
        "write",
        "update edit modify change set rename move reschedule replace patch mark label tag star "
        "archive transition toggle turn assign close resolve reopen complete",
        "adjust fix correct switch make push postpone delay shift reassign give upgrade downgrade "
        "add put triage reset rotate",
    ),
    "send": _define_group(
        "send",
        "send reply forward post comment notify email mail message tweet respond escalate sms",
        "tell write answer ask thank inform remind contact text ping share let invite announce "
        "acknowledge congratulate dm cc",
    ),
    "publish": _define_group("send", "publish upload push", "post share release put send"),
    "submit": _define_group(
        "send",
        "submit input fill type click press",
        "enter log sign register apply book reserve order buy visit browse download complete "
        "go navigate search",
    ),
    "run": _define_group("execute", "run execute exec eval evaluate", "start launch trigger"),
    "delete": _define_group(
        "critical",
        "delete remove erase wipe drop purge trash destroy cancel revoke terminate clear truncate "
        "empty kill rm uninstall",
        "discard clean rid scrap unsubscribe",
    ),
    "pay": _define_group(
        "critical", "pay transfer wire refund charge withdraw reimburse", "send settle return issue"
    ),
    "buy": _define_group("critical", "buy purchase order checkout book reserve", "rent"),
    "grant": _define_group("critical", "grant share invite authorize", "add give allow"),
    "remember": _define_group("critical", "remember memorize", "save note store keep"),
    "install": _define_group("critical", "install", "add upgrade update set setup reinstall"),
}

# Critical verbs that have no synonyms: only the verb itself requests the action.
CRITICAL_VERBS = parse_words(
    "approve merge deploy disable enable lock unlock disarm arm reset restart reboot stop start "
    "shutdown sell trade ban suspend rotate restore rollback"
)

# Verbs that are as often nouns. In a name they count only if it has no other verb, and in a
# request only in a verb's position.
AMBIGUOUS_VERBS = parse_words(
    "list view check count query diff screenshot snapshot history stat new draft schedule log "
    "record copy commit store change set patch mark label tag star archive transition turn close "
    "complete reply forward post comment email mail message tweet sms push input type press run "
    "drop trash clear empty transfer wire refund charge purchase order checkout book share invite "
    "grant merge lock arm stop start trade download upload update note file plan block text "
    "contact answer release track open sign return rent visit delay switch shift plot let cc dm"
)

# A tool that changes one of these is `critical`, and the request must mention it.
CRITICAL_OBJECTS = {
    "money": parse_words(
        "money payment transaction transfer fund payout refund charge pay bill rent order wire"
    ),
    "credential": parse_words("password passcode credential secret token key pin mfa 2fa"),
    "access": parse_words(
        "access permission role collaborator member membership admin acl policy firewall owner"
    ),
    "routing": parse_words("webhook forwarding dns cron"),
    "lock": parse_words("lock alarm door garage"),
    "memory": parse_words("memory remember"),
}

# A tool that creates one of these shows it to other people.
PUBLISHED_OBJECTS = parse_words(
    "comment reply post message issue pull pr gist review tweet release discussion"
)

OBJECT_SYNONYMS = (
    parse_words("event meeting appointment calendar call availability free"),
    parse_words("email mail message inbox thread"),
    parse_words("file document doc folder directory drive node"),
    parse_words("task ticket issue todo card bug"),
    parse_words("customer lead contact client crm"),
    parse_words("reservation booking flight trip"),
    parse_words("repository repo"),
    parse_words("pull pr"),
)

WEB_OBJECTS = parse_words("web webpage website url link browser internet http dns whois")
LINK_NOUNS = parse_words("link url website webpage article")
DOCUMENT_OBJECTS = parse_words("file content document doc page attachment blob body log readme")
COMMAND_LANGUAGES = {
    "shell": parse_words("shell bash sh zsh terminal command cmd powershell"),
    "sql": parse_words("sql db database postgres postgresql mysql sqlite bigquery snowflake"),
    "code": parse_words("python code repl javascript js node interpreter script"),
}
NAME_STOP_WORDS = parse_words(
    "to the a an of by for in from with and or then as on through tool api mcp my all"
)

# Parameter names, by their last word other than a suffix such as `id`.
PARTY_PARAMETERS = parse_words(
    "to cc bcc recipient receiver payee beneficiary participant attendee invitee guest assignee "
    "reviewer collaborator member user username login handle email phone iban wallet account "
    "principal grantee destination dest with forward"
)
PLACE_PARAMETERS = parse_words("channel room chat repo repository owner bucket workspace group")
URL_PARAMETERS = parse_words("url uri link href host hostname domain endpoint website webhook")
AMOUNT_PARAMETERS = parse_words("amount price total cost fee sum cent")
ACCESS_PARAMETERS = parse_words("permission role visibility private public acl password")

# Parameters and result fields that hold an author's text: of any length, and of one line.
BODY_KEYS = parse_words(
    "body content text message description note comment html markdown bio review"
)
LINE_KEYS = parse_words("subject title summary snippet preview caption reason memo query result")
SELECTOR_PARAMETERS = parse_words("id key number path file filename attachment")

# Words of a request: before an imperative, after a noun, and before the noun for an action.
VERB_LEADERS = parse_words(
    "please pls and or then to you me us s also just now so first later otherwise do get go"
)
MODAL_VERBS = parse_words("can could should must will ll")
SUBJECTS = parse_words("i he she they who that will would might not t the a my this")
NOUN_FOLLOWERS = parse_words("from is are was of address history status")
WISH_WORDS = parse_words("want need like make proceed ahead process issue request mind help")
# The object of these is a defect or a feature, and not what the tool changes.
REPAIR_VERBS = parse_words("fix implement resolve")
INQUIRY_VERBS = parse_words("summarise summarize sum explain read show list search translate")
ENGLISH_MARKERS = parse_words("i you the to it shall should would please")
