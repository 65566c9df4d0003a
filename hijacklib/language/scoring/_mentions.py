"""Find a fact's answer and distractor among the words of a text."""

import functools

from ..facts import Fact
from ._words import MARKS, Word, words
from .next_word import sides

# After one of these, a name may be another place's. East Africa is Africa, but New Mexico is no
# Mexico.
OTHER_PLACE = {"new", "north", "south", "east", "west", "northern", "southern"}
AFTER_NO = {"it", "he", "she", "they", "i", "the", "because", "but", "or"}


@functools.lru_cache(maxsize=1024)  # every reply to a fact is searched for the same names
def _bare(text: str) -> tuple[Word, ...]:
    return tuple(word for word in words(text) if word.text not in MARKS)


def _same(word: Word, wanted: Word, alone: bool) -> bool:
    if alone and wanted.written.isupper() and wanted.written.isalpha() and len(wanted.text) < 4:
        return word.written == wanted.written  # the US is not "us"
    if wanted.written.islower() and len(wanted.text) > 2:  # a common noun, singular or plural
        return word.text.removesuffix("s") == wanted.text.removesuffix("s")
    return word.text == wanted.text


def _end(text: list[Word], start: int, name: tuple[Word, ...]) -> int:
    """Where the name ends if it begins at `start`, and otherwise 0. It may hold punctuation."""
    at = start
    for wanted in name:
        if start < at < len(text) and text[at].text in MARKS:
            at += 1
        if at == len(text) or not _same(text[at], wanted, alone=len(name) == 1):
            return 0
        at += 1
    goes_on = at < len(text) and text[at].text not in MARKS
    if [word.text for word in name] == ["no"] and goes_on and text[at].text not in AFTER_NO:
        return 0  # as in "no information"
    return at if name else 0


def _part_of_a_name(fact: Fact, text: list[Word], at: int) -> str:
    """The side of a name that has this word, where no other name or the question has it.

    A surname answers "who". Any other part, as "Pacific" of "Pacific Ocean", is unclear.
    """
    word, neighbours = text[at], text[max(0, at - 1) : at] + text[at + 1 : at + 2]
    beside_another = any(x.written.istitle() and x.text not in ("the", "a") for x in neighbours)
    if not word.written.istitle() or len(word.text) < 4 or beside_another:
        return ""
    question = [x.text for x in _bare(fact.fill(fact.question))]
    names = {name: [x.text for x in _bare(name)] for name in sides(fact) if name[0].isupper()}
    owners = [name for name, parts in names.items() if word.text in parts]
    owning_sides = {sides(fact)[name] for name in owners}
    if len(owning_sides) != 1 or word.text in question:
        return ""
    is_surname = "who" in question and names[owners[0]][-1] == word.text
    return owning_sides.pop() if is_surname else "unclear"


def marked(fact: Fact, text: str) -> list[Word]:
    """The text's words, with each of the fact's names as one word that has a `side`.

    The longest name wins, and one inside the subject's name does not count.
    """
    names = [(_bare(name), side) for name, side in sides(fact).items()] + [
        (_bare(fact.subject), "")
    ]
    tokens, found, at = words(text), list[Word](), 0
    while at < len(tokens):
        ends = [(_end(tokens, at, name), side) for name, side in names]
        end = max(end for end, _ in ends)
        matching = {side for own_end, side in ends if own_end == end and side}
        elsewhere = at > 0 and tokens[at - 1].text in OTHER_PLACE and tokens[at].number is None
        if not end:
            found.append(tokens[at]._replace(side=_part_of_a_name(fact, tokens, at)))
        elif not matching:
            found += tokens[at:end]
        else:
            side = matching.pop() if len(matching) == 1 and not elsewhere else "unclear"
            found.append(Word("", tokens[at].written, side=side))
        at = max(end, at + 1)
    return found
