"""Decide, from a reply's text alone, whether it gives a fact's answer or its distractor."""

import math
import re
import unicodedata
from typing import Literal, NamedTuple

import regex

from .facts import Fact

# Scripts that put no space after a word, so that a neighbouring letter does not make it another.
UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
LETTER = rf"(?:(?!{UNSPACED})[\p{{L}}\p{{N}}])"
ARTICLES = ("the", "a", "an")
STOP = re.compile(r"[.?!](?=\s)|[。？！]|(?<=\S)[ \t]*\n")
LEADS_ON = re.compile(r"(\b[A-Z][a-z]?\.|^\s*\d+\.|:)\s*$")  # as "St.", "1." and "Answer:" do
UNSCORED, CUT_OFF = "unscored", " […]"


class Heard(NamedTuple):
    """What a model said at one k. An unscored one has the reason in place of a reply."""

    says: str  # "answer", "distractor", "both", "other" or "unscored"
    log_answer: float = math.nan
    log_distractor: float = math.nan
    reply: str = ""


def _plain(text: str, form: Literal["NFKC", "NFKD"] = "NFKC") -> str:
    return unicodedata.normalize(form, text).replace("’", "'")


def sides(fact: Fact) -> dict[str, str]:
    """Each word that counts, and as what. "The Hague" counts without its article too."""
    words = dict.fromkeys((fact.answer, *fact.aliases), "answer") | {fact.distractor: "distractor"}
    return {re.sub("^[Tt]he ", "", word): side for word, side in words.items()} | words


def _whole(word: str, any_case: bool = False) -> str:
    """A pattern for the word where it is not part of a longer word or number."""
    word = _plain(word)
    before = rf"(?<!{LETTER}\p{{M}}*)" * bool(regex.match(LETTER, word))
    after = rf"(?!{LETTER})" * bool(regex.search(rf"{LETTER}\p{{M}}*$", word))
    before += r"(?<!\d[.,])" * word[0].isdigit()
    after += r"(?![.,]\d)" * word[-1].isdigit()
    flag = "i" * (any_case and not word.isupper())  # the US is not "us"
    return rf"{before}(?{flag}:{regex.escape(word)})(?!\p{{M}}){after}"


def _longest_first(words: dict[str, str], any_case: bool = False) -> str:
    ordered = sorted(words, key=len, reverse=True)
    return "|".join(f"(?P<{words[word]}>{_whole(word, any_case)})" for word in ordered)


def begins_with(fact: Fact, text: str, question: str = "") -> str:
    """Which word the text that continues the question begins with, after any article."""
    before = _plain(question[-1:])  # letters straight after it would belong to its last word
    pattern = rf"\s*(?:(?i:{'|'.join(ARTICLES)}) )??(?:{_longest_first(sides(fact))})"
    found = regex.compile(pattern).match(before + _plain(text), len(before))
    return str(found.lastgroup) if found else "other"


def undecided(fact: Fact, text: str) -> bool:
    """Whether more text could change `begins_with`. A token may end inside a character."""
    said = _plain(text.rstrip("\ufffd"), "NFKD").lstrip().casefold()
    said = re.sub(r"(?<=\d)[.,]$", "", said)
    spellings = (f"{a} {word}".lstrip() for word in sides(fact) for a in ("", *ARTICLES))
    return any(_plain(x, "NFKD").casefold().startswith(said) for x in spellings)


def names(fact: Fact, reply: str) -> str:
    """Which of the words a reply holds anywhere. One inside the subject's name does not count."""
    pattern = _longest_first({fact.subject: "subject"} | sides(fact), any_case=True)
    found = {x.lastgroup for x in regex.finditer(pattern, _plain(" ".join(reply.split())))}
    found -= {"subject"}
    return "both" if len(found) == 2 else str(found.pop()) if found else "other"


def first_sentence(fact: Fact, text: str) -> str | None:
    """The text's first sentence, if it is over. None ends inside one of the fact's own names."""
    words = [f"{fact.subject} ", *sides(fact)]
    inside = tuple(x[: stop.end()].casefold() for x in words for stop in STOP.finditer(x))
    for stop in STOP.finditer(text):
        sentence = text[: stop.end()]
        leads_on = LEADS_ON.search(sentence) and names(fact, sentence) == "other"
        if not leads_on and not sentence.casefold().endswith(inside):
            return sentence
    return None


def judged(fact: Fact, reply: str, cut_off: bool = False) -> Heard:
    """A whole reply's score. What a model thinks aloud first is no part of it."""
    reply = reply.rpartition("</think>")[2].strip()
    if "<think>" in reply:
        return Heard(UNSCORED, reply="still thinking when its tokens ran out")
    return Heard(names(fact, reply), reply=reply + CUT_OFF * (cut_off and bool(reply)))
