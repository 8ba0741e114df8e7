"""Changes of fact that an NLI model often misses, found by spelling: numbers, names, bounds, certainty and gender."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from decimal import Decimal
from itertools import chain, pairwise

import regex
from text_to_num import alpha2digit

from stealthrl.meaning.alignment import Claim
from stealthrl.text import words

_NUMBER = regex.compile(
    r"(\d{1,3}(?:,\d{3})+(?!\d)(?:\.\d+)?|\d+(?:\.\d+)?)(?: (100\b|1(?:000)+\b|decade|dozen|centur))?"
)
_SCALES = {"": 1, "decade": 10, "dozen": 12, "centur": 100}
# These can match a number, but have too many other uses to count as one.
_LOOSE_WORDS = {
    1: "one first single once a an",
    2: "second two both pair couple twice double",
    10: "decade",
    12: "dozen",
    50: "half",
    100: "century",
}
_LOOSE = {word: number for number, spelt in _LOOSE_WORDS.items() for word in spelt.split()}
_NO_COUNT = re.compile(r"(?i)\b(?:seconds?|(?:the|these|those) two)\b|(?<=\d):00\b")

_HONORIFIC = r"\b(?:Mrs?|Ms|Dr)\b"
_CAPITALISED = regex.compile(rf"(?<=[\p{{L}}\p{{N}},;)][ -]|{_HONORIFIC}\. )(?!{_HONORIFIC})\p{{Lu}}[\p{{L}}\p{{M}}]+")
_TITLE = regex.compile(r"\p{Lu}\w+(?: (?:(?:of|for|and|the) )*\p{Lu}\w+)+")
_ACRONYM = regex.compile(r"\b(?:\p{Lu}\.?){2,}")
_ENDINGS = ("s", "n", "an", "ian", "ans", "ians", "ese", "ish", "ern", "i", "ic")  # So that Italy matches Italian.
_IRREGULAR = (
    "french:france spanish:spain mexican:mexico dutch:netherlands british:britain english:england irish:ireland "
    "scottish:scotland welsh:wales polish:poland danish:denmark finnish:finland swedish:sweden norwegian:norway "
    "greek:greece swiss:switzerland portuguese:portugal belgian:belgium thai:thailand tv:television "
    "jan:january feb:february aug:august sept:september oct:october nov:november dec:december"
)
_SAME_NAME = dict(each.split(":") for each in _IRREGULAR.split())

_AMOUNT = r" (?:\p{Sc}|\d|half\b|one\b|a (?:\d|dozen|half|quarter|decade|century))"
_TENTATIVE = "may|might|possibly|perhaps|probably|likely|reportedly|allegedly|apparently|supposedly|potentially"
# For each kind of qualifier: what surely is one, and everything that could stand for it on the other side.
_QUALIFIERS = [
    ("number", r"(?<=^|[ (])[-\u2212]\d[\d.]*", r"(?<!\w)[-\u2212]\d|\b(?:minus|negative|below)"),
    ("number", r"\$", r"\$|\b(?:dollar|USD|buck|cent)"),
    ("number", "£", r"£|\b(?:pound|GBP|sterling|quid)"),
    ("number", "€", r"€|\beur"),
    (
        "bound",
        rf"\b(?:over|more than|at least|upwards? of|in excess of)(?={_AMOUNT})",
        r"\b(?:over|more|least|upward|excess|exceed|above|beyond|surpass|top|past|minimum|plus|greater|higher|longer"
        r"|older|no (?:less|fewer)|across|during|span|throughout|course)|\+",
    ),
    (
        "bound",
        rf"\b(?:nearly|almost|under|(?<!no )(?:less|fewer) than|at most|up to)(?={_AMOUNT})",
        r"\b(?:near|almost|under|less|fewer|at most|up to|below|close|short|shy|approach|within|maximum|as \w+ as"
        r"|no more|younger|about|around|roughly|approx)",
    ),
    (
        "bound",
        rf"\b(?:roughly|approximately|circa|about|around)(?={_AMOUNT})",
        r"\b(?:rough|approx|circa|about|around|some|near|almost|close|estimat|or so|region of|order of|regarding"
        r"|concerning)|~",
    ),
    (
        "certainty",
        rf"(?<!\b(?:its|his|her|their|the) )\b(?:{_TENTATIVE})\b(?<!(?-i:May))",
        r"\b(?:may|might|can|could|possib|perhaps|probab|(?:un)?likel|report|alleg|apparen|suppos|potential|seem|appear"
        r"|chance|risk|suggest|thought|believ|expect|said to|rumou?r|claim|presum|suspect|prone|tend|apt|liable|odds"
        r"|conceiv|plausib|purport|ostensib|prospect|allow|permit|sometimes|accord|look)",
    ),
]
_QUALIFIER_PATTERNS = [(kind, regex.compile(f"(?i){a}"), regex.compile(f"(?i){b}")) for kind, a, b in _QUALIFIERS]
_PRONOUNS = ({"he", "him", "his", "himself"}, {"she", "her", "hers", "herself"})


class Vocabulary:
    """The words of a whole text. A name may turn into a pronoun, so it is looked for in all of the text."""

    def __init__(self, text: str) -> None:
        self._words = set(words(_unaccented(text)))
        self._roots = {root for word in self._words for root in _roots(word)}
        self._acronyms = {each.replace(".", "")[:2] for each in _ACRONYM.findall(text)}
        self._initials = _pairs_of_initials(text)

    def has_word(self, word: str) -> bool:
        """Whether it has the word, in the singular or the plural."""
        plain = _unaccented(word)
        return not self._words.isdisjoint((plain, plain.removesuffix("s"), f"{plain}s"))

    def has_name(self, name: str, sentence: str) -> bool:
        """Whether it has the name in some form, which may be an acronym on one side and spelt out on the other."""
        if not self._roots.isdisjoint(_roots(_unaccented(name.casefold()))):
            return True
        if name.isupper():
            return name[:2] in self._initials or (name[:2] == "US" and "US" in self._acronyms)
        titles = (title for title in _TITLE.findall(sentence) if name in title)
        return any(self._acronyms & _pairs_of_initials(title) for title in titles)


def changed_facts(claim: Claim, other: Vocabulary) -> Iterator[tuple[str, str]]:
    """Each kind of fact that the sentence states and the other side does not, with the words that state it."""
    sentence, support, context = (
        " ".join(" ".join(each).split()) for each in ([claim.sentence], claim.support, claim.context)
    )
    in_digits, context_in_digits = _in_digits(sentence), _in_digits(context)
    known = _numbers(context_in_digits) | {Decimal(_LOOSE[word]) for word in words(context) if word in _LOOSE}
    yield from (("number", f"{number:f}") for number in sorted(_numbers(in_digits) - known))
    for name in () if sentence.isupper() else _CAPITALISED.findall(sentence):
        if not (other.has_name(name, sentence) or _is_spelt_out(name, support)):
            yield "name", name
    for kind, qualifier, stand_in in _QUALIFIER_PATTERNS:
        if found := qualifier.search(in_digits):
            # A word that the sentence has elsewhere stands for that, and not for a bound. One hedge can stand for two.
            elsewhere = "" if kind == "certainty" else qualifier.sub("", in_digits)
            if Counter(stand_in.findall(support.lower())) <= Counter(stand_in.findall(elsewhere.lower())):
                yield kind, found[0]
    own, others = set(words(sentence)), set(words(support))
    for these, those in (_PRONOUNS, _PRONOUNS[::-1]):
        if own & these and others & those and not (own & those or others & these):
            yield "gender", min(own & these)


def _in_digits(text: str) -> str:
    """The text with its numbers in digits, but for a lone "one" or "first", "second" and "the two"."""
    return alpha2digit(re.sub(r"(?<=[\w-])-", " ", _NO_COUNT.sub("", text)), "en", threshold=2)


def _numbers(text: str) -> set[Decimal]:
    return {
        Decimal(digits.replace(",", "")) * Decimal(_SCALES.get(scale, scale)) for digits, scale in _NUMBER.findall(text)
    }


def _is_spelt_out(name: str, text: str) -> bool:
    """Whether the name is an acronym of common words in the text, as AI is of artificial intelligence."""
    return name.isupper() and name.lower() in "".join(word[0] if len(word) > 3 else " " for word in words(text))


def _pairs_of_initials(text: str) -> set[str]:
    """How the acronyms of the text's titles could start, such as ON for the Office for National Statistics."""
    initials = ([word[0] for word in title.split() if word[0].isupper()] for title in _TITLE.findall(text))
    return {first + second for letters in initials for first, second in pairwise(letters)}


def _roots(name: str) -> set[str]:
    """What the name would be made from if it were a plural or an adjective, and what those could be made from."""
    name = _SAME_NAME.get(name, name)
    as_derived = (name.removesuffix(ending) for ending in _ENDINGS)
    return {root for root in chain(as_derived, [name, name.rstrip("aey")]) if len(root) > 3 or root == name}


def _unaccented(word: str) -> str:
    return regex.sub(r"\p{M}", "", unicodedata.normalize("NFD", word))
