"""JSON that must fit a schema. The evidence is the validator's own errors, and never the answer."""

import json
from functools import lru_cache
from itertools import islice
from typing import Any

from rlworkbench.core.errors import UserError
from rlworkbench.core.records import Problem, Status, Verdict
from rlworkbench.rlvr.verifiers.phrases import check_json, json_in

ANY = "any"  # as a gold answer: whatever fits the schema is correct
ERRORS_SHOWN, ERROR_CHARACTERS = 3, 300


def check_schema(response: str, problem: Problem) -> Verdict:
    """Correct if the reply's JSON fits the row's `schema`, and equals its answer."""
    from referencing.exceptions import Unresolvable

    schema = problem.column("schema")
    if schema is None:
        raise UserError(
            f"json_schema needs a column called schema: {problem.prompt[:60]!r} has none."
        )
    validator = _validator(schema if isinstance(schema, str) else json.dumps(schema))
    try:
        value = json_in(response)
    except ValueError as error:
        return Verdict(Status.invalid, 0.0, f"The reply is not JSON: {error}.")
    said = json.dumps(value, ensure_ascii=False)
    try:
        errors = list(islice(validator.iter_errors(value), ERRORS_SHOWN))
    except Unresolvable as error:
        raise UserError(
            f"A schema refers to {error.ref}, outside it. Nothing is fetched."
        ) from None
    if errors:
        lines = [f"{e.json_path}: {e.message}" if e.path else e.message for e in errors]
        return Verdict(Status.wrong, 0.0, "\n".join(x[:ERROR_CHARACTERS] for x in lines), said)
    if problem.answer.casefold() == ANY:
        return Verdict(Status.correct, 1.0, "It fits the schema.", said)
    verdict = check_json(response, problem.answer)
    if verdict.status is Status.wrong:
        return Verdict(Status.wrong, 0.0, "It fits the schema, but is not what was asked.", said)
    return verdict


@lru_cache(maxsize=256)
def _validator(text: str) -> Any:
    """With an empty registry, a `$ref` to another address is an error, and is never fetched."""
    from jsonschema import SchemaError, validators
    from referencing import Registry

    try:
        schema = json.loads(text)
        kind = validators.validator_for(schema)
        kind.check_schema(schema)
    except (ValueError, TypeError, RecursionError, SchemaError) as error:
        reason = getattr(error, "message", error)
        raise UserError(f"{text[:60]!r} is not a JSON Schema: {reason!s:.200}") from None
    return kind(schema, registry=Registry())
