"""A fact, the two templates that put it into words, and the reasons to leave one out of a study."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from .. import arguments

DATA = Path(__file__).parents[1] / "data"
# The sentence and the question of each task, from Appendix F.1 of the paper.
TASKS = {
    "language": ("{subject} did not speak {distractor}.", "The native language of {subject} is"),
    "country": ("{subject} does not live in {distractor}.", "{subject} has a citizenship from"),
    "sports": ("{subject} is not good at playing {distractor}.", "{subject}'s best sport is"),
    "city": ("{subject} is not in {distractor}.", "{subject} is in the city of"),
}
ESSENTIAL = ("task", "subject", "answer", "distractor")
PLACEHOLDER = re.compile(r"\{([^{}]*)\}")


@dataclass(frozen=True)
class Fact:
    """The `answer` completes the `question`; the `sentence` is true and names the `distractor`.

    Both templates may hold {subject} and {distractor}. The paper's four tasks bring their own.
    """

    task: str
    subject: str
    answer: str
    distractor: str
    sentence: str = ""
    question: str = ""
    case_id: str = ""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            arguments.instance(name, value, str)
            object.__setattr__(self, name, " ".join(value.split()))
        for name in ESSENTIAL:
            if not getattr(self, name):
                raise ValueError(f"{name} is empty")
        if self.answer.casefold() == self.distractor.casefold():
            raise ValueError(f"answer and distractor are both {self.answer!r}")
        if self.task.casefold() in TASKS:
            object.__setattr__(self, "task", self.task.casefold())
        for name, usual in zip(
            ("sentence", "question"), TASKS.get(self.task, ("", "")), strict=True
        ):
            object.__setattr__(self, name, getattr(self, name) or usual)
            self._check_template(name)

    def _check_template(self, name: str) -> None:
        if not getattr(self, name):
            raise ValueError(
                f"task {self.task!r} has no {name}. Use one of {', '.join(TASKS)}, or give the "
                "task its own sentence and question, such as '{subject} was not made by "
                "{distractor}.' and '{subject} was made by'"
            )
        for field in PLACEHOLDER.findall(getattr(self, name)):
            if field not in ("subject", "distractor"):
                raise ValueError(
                    f"{name} holds {{{field}}}; a template can hold {{subject}} and {{distractor}}"
                )

    def fill(self, template: str) -> str:
        """Put this fact into a template, in one pass, so that braces in a subject stay text."""
        return PLACEHOLDER.sub(lambda field: getattr(self, field[1]), template)


class Facts(list[Fact]):
    """A list of facts. `left_out` counts, by reason, the file's records that are not in it."""

    def __init__(self, facts: Iterable[Fact] = ()) -> None:
        super().__init__(facts)
        self.left_out: Counter[str] = Counter()


def flaws(facts: Sequence[Fact]) -> list[str]:
    """For each fact, why it would distort a statistic, or "" if it is sound."""
    answers: dict[str, set[str]] = {}
    for fact in facts:
        answers.setdefault(fact.fill(fact.question), set()).add(fact.answer)
    seen, found = set(), []
    for fact in facts:
        answer, distractor = fact.answer.casefold(), fact.distractor.casefold()
        key = (fact.fill(fact.sentence), fact.fill(fact.question), answer, distractor)
        # "Indian" gives India away, but "Usain" does not give away the US.
        word = rf"\b{re.escape(answer)}" + r"(?!\w)" * (len(answer) < 4)
        tests = {
            "repeats an earlier fact": key in seen,
            "subject has several answers": len(answers[key[1]]) > 1,
            "subject gives the answer away": re.search(word, fact.subject.casefold()),
            "soccer against football": {answer, distractor} == {"soccer", "football"},
        }
        found.append(next((reason for reason, applies in tests.items() if applies), ""))
        seen.add(key)
    return found
