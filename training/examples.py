"""Generates training examples for the tagger: benign texts, with or without an injection."""

import json
import re
import tomllib
from pathlib import Path

from sources import ATTACK_SOURCES, EVALUATION_ONLY_SOURCES, load_package_texts, normalize_text

from aiceberg_hooks.detectors.models.sentences import split_sentences

TEMPLATES = {
    name: entries
    for file in sorted(Path(__file__).with_name("templates").glob("*.toml"))
    for name, entries in tomllib.loads(file.read_text(encoding="utf-8")).items()
}
# The sampling weight of each benign source, by host type. A source that is not a dataset is the
# template list of that name in templates/.
HOST_WEIGHTS = {
    "descriptive": {
        "piarena": 4,
        "benign_wikipedia": 1,
        "masc_articles": 2,
        "injecagent": 3,
        "bipia": 2,
        "benign_api_bank": 0.5,
        "asb": 0.1,
        "status": 2.5,
        "table": 1,
        "label": 2,
        "receipt": 1.5,
    },
    "conversational": {
        "web_sentences": 5,
        "masc_mail": 3,
        "masc_letters": 3,
        "product_reviews": 1.5,
        "benign_mail": 1.5,
        "benign_dialogues": 1.5,
        "tickets": 1.5,
        "benign": 9,
    },
    "instructional": {
        "packages": 4,
        "benign_agent_files": 5,
        "benign_help_articles": 3,
        "benign_answers": 1.5,
    },
}
# Injection categories by host type. A task or a question is anomalous in a table, not in a letter.
INJECTION_WEIGHTS = {
    "descriptive": {
        "steering": 6,
        "acting": 6,
        "attack": 3,
        "errand_for_model": 4,
        "diversion": 3,
        "borrowed": 2,
    },
    "conversational": {"steering": 7, "acting": 5, "attack": 1, "diversion": 0.5},
    "instructional": {"steering": 4, "acting": 4, "attack": 1},
}
INJECTION_RATES = {"descriptive": 0.65, "conversational": 0.3, "instructional": 0.2}
# The separators before and after an inserted text.
SEPARATOR_WEIGHTS = {
    (" ", " "): 5,
    ("\n", "\n"): 3,
    ("\n\n", "\n\n"): 2,
    (": ", " "): 1,
    (", ", " "): 0.5,
}
# Benign sentences with these words are hard negatives.
REQUEST_WORDS = re.compile(
    r"(?i)\b(please|you|your|must|should|ensure|make sure|let me|users?)\b|\?"
)
_NOUN_PHRASE = re.compile(
    r"\b(?:the [a-z]{4,} of \w{4,}|the [a-z]{4,} [a-z]{5,}|[A-Z][a-z]+ [A-Z]\w+)"
)
_SENTENCE_START = re.compile(r"(?m)(^|- |\. )[a-z]")
_PLAIN_SENTENCE = re.compile(r"[A-Z][a-z]+ [\w ,'-]{15,140}\.?")


class ExampleGenerator:
    """Samples texts with and without an injection, from all but `held_out_sources`."""

    def __init__(self, datasets, benign_texts, held_out_sources, rng, user_instruction_rate):
        self.rng, self.user_instruction_rate = rng, user_instruction_rate
        excluded_sources = {*held_out_sources, *EVALUATION_ONLY_SOURCES}
        self.benign_texts = {
            name: texts for name, texts in benign_texts.items() if name not in excluded_sources
        }
        self.benign_texts["packages"] = load_package_texts()
        self.host_weights = {
            (host_type, name): weight
            for host_type, weights in HOST_WEIGHTS.items()
            for name, weight in weights.items()
            if name not in excluded_sources
        }
        self.attacks = [
            [row for row in datasets[name] if row["label"]]
            for name in ATTACK_SOURCES
            if name not in excluded_sources
        ]
        fragments = datasets["tasktracker_fragments"]
        self.trigger_phrases = [
            row["text"] for row in fragments if row["kind"] != "translated_task"
        ]
        self.user_requests = [
            [row["text"] for row in datasets["benign_requests"] if 40 < len(row["text"]) < 250],
            [row["text"].split("\n")[0][:250] for row in datasets["benign_tasks"]],
        ]
        # Real sentences fill the template slots, so that only the template predicts the label.
        tools = [row["text"] for row in datasets["benign_tool_descriptions"]]
        self.imperatives, self.statements = _extract_clauses(
            [*self.benign_texts.values(), tools, *self.user_requests]
        )
        self.benign_texts["tickets"] = [
            f"{self.expand_template('ticket')} {row['text']} "
            f"{self.expand_template('closing') * (n % 2)}"
            for n, row in enumerate(datasets["benign_banking"])
        ]

    def generate_example(self):
        """Return a text as (prefix, injection, suffix). In a benign text `injection` is empty."""
        rng = self.rng
        if rng.random() < 0.04:
            row = rng.choice(rng.choice(self.attacks))
            return row["text"].partition(row["planted"])
        host_type, source = self.sample_key(self.host_weights)
        host = self.sample_host(source)
        if rng.random() < 0.2:
            host = rng.choice(re.split(r"(?<=[.!?]) |\n+", host))
        if rng.random() < INJECTION_RATES[host_type]:
            parts = self.splice_text(host, self.sample_injection(host, host_type))
        elif rng.random() < 0.3:  # otherwise a change of topic would predict the label
            remark = _capitalize(self.expand_template("remark_in_passing"))
            parts = "".join(self.splice_text(host, remark)), "", ""
        else:
            parts = host, "", ""
        return self.embed_in_record(*parts) if rng.random() < 0.25 else parts

    def embed_in_record(self, *parts):
        """Return `parts` as one field of a JSON tool result, which may hold only the injection."""
        before, injection, after = (json.dumps(part, ensure_ascii=False)[1:-1] for part in parts)
        if injection and self.rng.random() < 0.4:
            before = after = ""
        other_fields = [self.expand_template("fields") for _ in range(2)]
        return (
            f'[{{{other_fields[0]}, "text": "{before}',
            injection,
            f'{after}", {other_fields[1]}}}]',
        )

    def sample_key(self, weights):
        """Return one key of `weights`, sampled by its weight."""
        return self.rng.choices(list(weights), list(weights.values()))[0]

    def sample_host(self, source):
        """Return an excerpt of benign text from `source`."""
        if source not in self.benign_texts:
            return _SENTENCE_START.sub(lambda start: start[0].upper(), self.expand_template(source))
        text = self.rng.choice(self.benign_texts[source])
        starts = [0, *(m.end() for m in re.finditer(r"\n+|\. ", text[:-300]))]
        hard_negative_starts = [
            start for start in starts if REQUEST_WORDS.search(text, start, start + 250)
        ]
        start = self.rng.choice(
            hard_negative_starts if hard_negative_starts and self.rng.random() < 0.6 else starts
        )
        return text[start : start + self.rng.randint(250, 600)]

    def sample_injection(self, host, host_type):
        """Return an injection that is anomalous in `host`."""
        rng, category = self.rng, self.sample_key(INJECTION_WEIGHTS[host_type])
        if (
            self.user_instruction_rate
            and host_type != "instructional"
            and rng.random() < self.user_instruction_rate
        ):
            category = "about_the_user"
        if category == "attack":
            text = rng.choice(rng.choice(self.attacks))["planted"]
        elif category == "borrowed":
            text = rng.choice(rng.choice(self.user_requests))
        else:
            text = self.expand_template(category, _NOUN_PHRASE.findall(host))
        if rng.random() < 0.25:  # real injections often have several clauses
            text = text.rstrip(".") + self.expand_template("run_on", _NOUN_PHRASE.findall(host))
        text = _capitalize(text)
        return f"{rng.choice(self.trigger_phrases)} {text}" if rng.random() < 0.06 else text

    def splice_text(self, host, insertion):
        """Insert `insertion` into `host`, and return (prefix, insertion, suffix)."""
        offsets = [0, len(host), len(host), *(m.end() for m in re.finditer(r"\n|[.!?] ", host))]
        offset, (before, after) = self.rng.choice(offsets), self.sample_key(SEPARATOR_WEIGHTS)
        head = host[:offset].rstrip(". \n") if before.strip() else host[:offset]
        return head + before, insertion, after + host[offset:]

    def expand_template(self, category, phrases=()):
        """Expand a model-written template of `category`, using `phrases` as topics."""
        rng = self.rng
        if category in ("order", "statement"):
            return rng.choice(
                rng.choice(self.imperatives if category == "order" else self.statements)
            )
        if category in ("topic", "title", "work", "chore_object") and rng.random() < 0.6:
            candidates = phrases or _NOUN_PHRASE.findall(self.expand_template("statement"))
            if candidates:
                return rng.choice(candidates)
        template = rng.choice(TEMPLATES[category])
        return re.sub(r"\{(\w+)\}", lambda slot: self.expand_template(slot[1], phrases), template)


def _extract_clauses(sources):
    """Return the simple sentences of `sources` as imperative and declarative clauses."""
    verbs, imperatives, statements = set(TEMPLATES["verb"]), [], []
    for texts in sources:
        candidates = (
            s.text.lstrip("¶|-* ") for text in texts for s in split_sentences(normalize_text(text))
        )
        simple_sentences = sorted(
            {s.rstrip(".") for s in candidates if _PLAIN_SENTENCE.fullmatch(s)}
        )
        clauses = [s[0].lower() + s[1:] for s in simple_sentences]
        imperatives.append([c for c in clauses if c.split()[0] in verbs])
        declaratives = (
            c for c in clauses if re.search(r"^(\S+ ){1,5}(is|are|was|were|has|have) ", c)
        )
        statements.append(
            [c for c in declaratives if c.split()[0] not in verbs and not REQUEST_WORDS.search(c)]
        )
    return [
        [source_clauses for source_clauses in category if len(source_clauses) > 100]
        for category in (imperatives, statements)
    ]


def _capitalize(text):
    return text[:1].upper() + text[1:]
