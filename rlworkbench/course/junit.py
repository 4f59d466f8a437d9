"""Notebooks' results as JUnit XML: a suite for each, with a case for its run and for each claim."""

import re
from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, ParseError, SubElement, parse

from rlworkbench.core.errors import UserError
from rlworkbench.core.store import atomic
from rlworkbench.course.runner import Result

_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def require_replaceable(path: Path) -> None:
    """Only an earlier report of ours is: each of its suites starts with the case "runs"."""
    if not path.exists() or (path.is_file() and not path.stat().st_size):
        return
    try:
        firsts = {suite[0].get("name") for suite in parse(path).getroot()}
    except (ParseError, OSError, IndexError):
        firsts = set()
    if firsts != {"runs"}:
        raise UserError(f"{path} is no earlier report of `rlwb run`. Choose another --junit.")


def write_junit(results: Sequence[Result], path: Path) -> None:
    root = Element("testsuites")
    for result in results:
        suite = _add(root, "testsuite", name=result.name, time=result.seconds)
        whole = _add(suite, "testcase", classname=result.name, name="runs", time=result.seconds)
        if result.errors:
            _add(whole, "error", message=f"{result.name}: {'; '.join(result.errors)}")
        for claim, cell in zip(result.claims, result.claim_cells, strict=True):
            case = _add(
                suite, "testcase", classname=result.name, name=f"cell {cell}: {claim['text']}"
            )
            if not claim["holds"]:
                _add(case, "failure", message=f"{result.name}, cell {cell}: {claim['text']}")
        for reason in result.skipped:
            case = _add(suite, "testcase", classname=result.name, name="not run here")
            _add(case, "skipped", message=reason)
        suite.set("tests", str(len(suite)))
        for total, tag in {"failures": "failure", "errors": "error", "skipped": "skipped"}.items():
            suite.set(total, str(len(suite.findall(f"testcase/{tag}"))))
    with atomic(path) as scratch:
        ElementTree(root).write(scratch, "utf-8", xml_declaration=True)


def _add(parent: Element, tag: str, **values: object) -> Element:
    return SubElement(parent, tag, {k: _NOT_XML.sub("\ufffd", str(v)) for k, v in values.items()})
