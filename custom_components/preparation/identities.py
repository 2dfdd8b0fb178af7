"""Who a patient is, the pseudonyms that stand for them, and text without their identifiers."""

import contextlib
import datetime
import hashlib
import re
import unicodedata
from collections.abc import Iterable
from typing import NamedTuple

from custom_components.files import digest

_PLACEHOLDER = re.compile(r"anon[a-z]*|unknown|none|n/?a|removed|deidentified|patient|test|id|0*|x+", re.IGNORECASE)
_DATE_FORMS = ("%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %m %y", "%y %m %d", "%m %d %y", "%d %b %Y", "%d %B %Y")
_TRANSCRIBED = str.maketrans({"ä": "ae", "ö": "oe", "ü": "ue", "ø": "oe", "å": "aa"})
HIDDEN = "***"


class Person(NamedTuple):
    """A patient and the request's ``accession`` number, as in one header. ``others`` are further names and IDs."""

    id: str = ""
    name: str = ""
    birth: str = ""
    issuer: str = ""
    accession: str = ""
    others: str = ""

    @property
    def is_anonymous(self) -> bool:
        """Whether many may share the ID and the name, so that only one study's images surely belong together."""
        return all(map(_PLACEHOLDER.fullmatch, [self.id, *self.words]))

    @property
    def words(self) -> list[str]:
        return re.findall(r"[^\W_]+", _plain(self.name.split("=")[0]))

    @property
    def key(self) -> str:
        """The same for all of a patient's examinations. With a birth date to confirm the ID, the name may change."""
        is_born = self.birth and not self.birth.endswith("0101")  # anonymisers keep only the year, or not even that
        is_sure = is_born and not _PLACEHOLDER.fullmatch(self.id)
        return digest([self.issuer, self.id, self.birth, None if is_sure else self.words])


def pseudonym(kind: str, study_uid: str, person: Person) -> str:
    """A name such as ``case-3fa85f6457c1``, which is the same on every machine and needs no secret to be kept.

    The hash is salted with the study's UID, which no output but the DICOM results and the mapping file holds, and it
    is slow. So trying patients' IDs does not reverse it.
    """
    hashed = hashlib.scrypt(f"{kind} {person.key}".encode(), salt=study_uid.encode(), n=2**13, r=8, p=1, dklen=6)
    return f"{kind}-{hashed.hex()}"


class Concealer:
    """Replaces the names, IDs and birth dates of ``people`` in text, in any letter case and with or without accents.

    >>> Concealer([Person("0041-7", "Müller^Jo", "19700213")])("T2 MUELLER_jo 13.02.1970 (417) major")
    'T2 ***_*** *** (***) major'
    """

    def __init__(self, people: Iterable[Person]) -> None:
        patterns = {pattern for person in set(people) for pattern in _patterns(person)}
        self._pattern = re.compile("|".join(sorted(patterns, key=len, reverse=True)) or "(?!)", re.IGNORECASE)

    def __call__(self, text: str) -> str:
        concealed, count = self._pattern.subn(HIDDEN, _unaccented(text))
        return concealed if count else text


def _patterns(person: Person) -> Iterable[str]:
    """Short words count only on their own, since they occur within ordinary ones."""
    names = f"{person.name} {person.others}".casefold()
    for word in re.findall(r"[^\W_]{2,}", f"{_plain(names)} {_plain(names.translate(_TRANSCRIBED))}"):
        if word.isdigit():
            yield rf"(?<!\d){word}(?!\d)"
        else:
            yield word if len(word) > 3 or not word.isascii() else rf"(?<![a-z]){word}(?![a-z])"
    for identifier in (person.id, person.id.lstrip("0"), person.accession):
        characters = re.findall(r"[^\W_]", _plain(identifier))
        if len(characters) > 3:
            yield r"[\W_]?".join(characters)
        elif characters:
            yield r"(?<![^\W_])" + r"[\W_]?".join(characters) + r"(?![^\W_])"
    with contextlib.suppress(ValueError):
        born = datetime.date.fromisoformat(re.sub(r"\D", "", person.birth))
        for form in _DATE_FORMS:
            parts = (f"0?{part[1:]}" if part.startswith("0") else part for part in born.strftime(form).split())
            yield r"[\W_]?".join(parts)


def _unaccented(text: str) -> str:
    letters = (letter for letter in unicodedata.normalize("NFKD", text) if not unicodedata.combining(letter))
    return "".join(letters).replace("ß", "ss")


def _plain(text: str) -> str:
    return _unaccented(text).casefold()
