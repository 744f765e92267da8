"""Keeps what has been worked out from a plan for as long as the plan lives, and no longer."""

from collections.abc import Callable
from functools import wraps
from typing import Concatenate, ParamSpec, TypeVar
from weakref import WeakKeyDictionary

from secinfer.plan.program import Plan

_MOST_KEPT = 256  # for one function and one plan

Owner = TypeVar("Owner")
Rest = ParamSpec("Rest")
Answer = TypeVar("Answer")


def by_plan(
    method: Callable[Concatenate[Owner, Plan, Rest], Answer],
) -> Callable[Concatenate[Owner, Plan, Rest], Answer]:
    """For a method whose owner and other arguments can be hashed. Its answer must not refer to the plan."""
    answers = WeakKeyDictionary[Plan, dict[object, Answer]]()

    @wraps(method)
    def cached(owner: Owner, plan: Plan, /, *args: Rest.args, **kwargs: Rest.kwargs) -> Answer:
        known, key = answers.setdefault(plan, {}), (owner, args, *kwargs.items())
        if key not in known:
            if len(known) >= _MOST_KEPT:
                known = answers[plan] = {}
            known[key] = method(owner, plan, *args, **kwargs)
        return known[key]

    return cached
