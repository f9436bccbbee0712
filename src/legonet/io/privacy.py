"""Keeps patients' names and birth dates out of ids and messages.

Exports often name folders after the patient. Every name and birth date met in a DICOM header is remembered,
in memory only, so that any path can be checked before it is shown.
"""

from __future__ import annotations

import re
import unicodedata
from dataclasses import dataclass, field
from functools import cache

HIDDEN = "***"
_LETTERS = re.compile(r"[^\W\d_]+")
_DATE = re.compile(r"(?=(\d{4}[-_. ]?\d\d[-_. ]?\d\d))|(?=(\d\d[-_. ]\d\d[-_. ]\d{4}))")
# What anonymisers put and test scans put in place of a name, and titles.
_PLACEHOLDERS = frozenset(
    {"anon", "anonymous", "anonymized", "anonymised", "unknown", "none", "patient", "subject", "case", "name"}
    | {"test", "phantom", "mr", "mrs", "ms", "dr", "removed", "redacted", "deidentified"}
    | {"ct", "pet", "mri", "fmri", "dti", "dwi", "qa"}
)
_UMLAUTS = str.maketrans({"ä": "ae", "ö": "oe", "ü": "ue", "å": "aa", "ø": "oe"})
_SHORTEST_INSIDE_A_WORD = 5  # 'Li' is in 'liver' by chance; 'Smith' is not in 'JSMITH' by chance


def _plain(text: str) -> str:
    return "".join(c for c in unicodedata.normalize("NFKD", text.casefold()) if not unicodedata.combining(c))


@dataclass(frozen=True, eq=False)
class Secrets:
    """The spellings of names and birth dates to look out for."""

    words: set[str] = field(default_factory=set, repr=False)
    dates: set[str] = field(default_factory=set, repr=False)

    def _is_name(self, word: str) -> bool:
        parts = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", word).split()
        word = _plain(word)
        ends = (end for n in range(_SHORTEST_INSIDE_A_WORD, len(word)) for end in (word[:n], word[-n:]))
        return not self.words.isdisjoint([word, *map(_plain, parts), *ends])

    def redact(self, text: str) -> str:
        if not self.words and not self.dates:
            return text
        hidden = composed = unicodedata.normalize("NFC", text)
        for date in {"".join(groups) for groups in _DATE.findall(composed)}:
            if re.sub(r"\D", "", date) in self.dates:
                hidden = hidden.replace(date, HIDDEN)
        hidden = _LETTERS.sub(lambda word: HIDDEN if self._is_name(word[0]) else word[0], hidden)
        return text if hidden == composed else hidden

    def appear_in(self, text: str) -> bool:
        return self.redact(text) != text


_everyone = Secrets()


@cache
def remember(name: str, birth_date: str, patient_id: str) -> Secrets:
    """One patient's secrets. A name that only repeats a numbered id, as in public data, is a pseudonym."""
    secrets = Secrets()
    if not (name.strip("^ ") == patient_id and any(c.isdigit() for c in name)):
        words = _LETTERS.findall(unicodedata.normalize("NFC", name).casefold())
        words = [word for word in words if word not in _PLACEHOLDERS]
        for word in [*words, "".join(words[:2]), "".join(words[1::-1])]:
            if len(word) > 1 or not word.isascii():  # An initial is no name; one Chinese character is.
                secrets.words.update({_plain(word), _plain(word.translate(_UMLAUTS))})
        if len(words) > 1:
            secrets.words.update({_plain(words[1][0] + words[0]), _plain(words[0] + words[1][0])})
    if re.fullmatch(r"\d{8}", birth_date):
        year, month, day = birth_date[:4], birth_date[4:6], birth_date[6:]
        secrets.dates.update({birth_date, day + month + year, month + day + year})
    _everyone.words.update(secrets.words)
    _everyone.dates.update(secrets.dates)
    return secrets


def redact(text: str) -> str:
    """The text with every name and birth date that has been met so far hidden."""
    return _everyone.redact(text)
