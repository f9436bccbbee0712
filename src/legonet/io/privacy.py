"""Keeps patients' names and birth dates out of ids and messages.

Exports often name folders after the patient. Every name and birth date met in a DICOM header is remembered,
in memory only, so that any path can be checked before it is shown or becomes a case id.
"""

import re
import unicodedata

HIDDEN = "***"
_LETTERS = re.compile(r"[^\W\d_]+")
_DATE = re.compile(r"(?=(\d{4}[-_. ]?\d\d[-_. ]?\d\d))|(?=(\d\d[-_. ]\d\d[-_. ]\d{4}))")
# What anonymisers put in place of a name, and titles.
_PLACEHOLDERS = frozenset(
    {"anon", "anonymous", "anonymized", "anonymised", "unknown", "none", "patient", "subject", "case", "name"}
    | {"test", "phantom", "mr", "mrs", "ms", "dr", "ct", "pet", "mri"}
)
_UMLAUTS = str.maketrans({"ä": "ae", "ö": "oe", "ü": "ue", "å": "aa", "ø": "oe"})
_SHORTEST_INSIDE_A_WORD = 5  # 'Li' is in 'liver' by chance; 'Smith' is not in 'JSMITH' by chance

_words: set[str] = set()
_dates: set[str] = set()


def _plain(text: str) -> str:
    return "".join(c for c in unicodedata.normalize("NFKD", text.casefold()) if not unicodedata.combining(c))


def remember(name: str, birth_date: str, patient_id: str) -> None:
    """Learn what to hide. A name that only repeats a numbered id, as in public data, is a pseudonym."""
    if not (name.strip("^ ") == patient_id and any(c.isdigit() for c in name)):
        words = [word for word in _LETTERS.findall(name.casefold()) if _plain(word) not in _PLACEHOLDERS]
        run_together = ["".join(words[:2]), "".join(words[1::-1])]
        for word in words + run_together:
            if len(word) > 1:
                _words.update({_plain(word), _plain(word.translate(_UMLAUTS))})
    if re.fullmatch(r"\d{8}", birth_date):
        year, month, day = birth_date[:4], birth_date[4:6], birth_date[6:]
        _dates.update({birth_date, day + month + year, month + day + year})


def _is_name(word: str) -> bool:
    parts = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", word).split()
    word = _plain(word)
    ends = (end for n in range(_SHORTEST_INSIDE_A_WORD, len(word)) for end in (word[:n], word[-n:]))
    return not _words.isdisjoint([word, *map(_plain, parts), *ends])


def redact(text: str) -> str:
    """The text with every known name and birth date hidden."""
    if not _words and not _dates:
        return text
    hidden = composed = unicodedata.normalize("NFC", text)
    for date in {"".join(groups) for groups in _DATE.findall(composed)}:
        if re.sub(r"\D", "", date) in _dates:
            hidden = hidden.replace(date, HIDDEN)
    hidden = _LETTERS.sub(lambda word: HIDDEN if _is_name(word[0]) else word[0], hidden)
    return text if hidden == composed else hidden


def is_private(text: str) -> bool:
    return redact(text) != text
