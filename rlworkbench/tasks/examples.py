"""Feedback for any data set: worked examples, from the training problems most like this one."""

import heapq
import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

from rlworkbench.core.records import Messages, Problem
from rlworkbench.tasks.chats import as_turns

_EXAMPLES_SHOWN = 3
_MAX_POOL = 5000  # training problems that are searched


def similar_examples(training: Sequence[Problem]) -> Callable[[Problem], Messages]:
    """A problem is never its own example. Problems are alike by the share of words in common."""
    pool = list({_words(p): p for p in training[:_MAX_POOL]}.items())
    having = defaultdict(list)
    for index, (words, _) in enumerate(pool):
        for word in set(words):
            having[word].append(index)

    def examples(problem: Problem) -> Messages:
        words = _words(problem)
        shared = Counter(index for word in set(words) for index in having.get(word, ()))
        likeness = {
            index: shared[index] / math.sqrt(len(other) or 1)
            for index, (other, _) in enumerate(pool)
            if other != words
        }
        nearest = heapq.nlargest(_EXAMPLES_SHOWN, likeness, key=likeness.__getitem__)
        return as_turns(pool[index][1] for index in reversed(nearest))

    return examples


def _words(problem: Problem) -> tuple[str, ...]:
    return tuple(re.findall(r"\w+|[^\w\s]", problem.prompt.casefold()))
