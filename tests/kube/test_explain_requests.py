import json

from rheostat.api.explanation import Explanation
from rheostat.authoring.explain import as_text
from rheostat.kube import explain_requests

QUESTION = explain_requests.ExplainRequest("operator", "MetricSource", "a", "1")


def carried(explanation):
    return explain_requests.read_answer(explain_requests.answer_patch(QUESTION, explanation, "operator"))


def test_an_answer_too_large_for_a_lease_is_cut_and_says_so():
    answer = carried(Explanation(["All."], {"Samples": [{"pod": "p" * 5000}] * 10_000}))
    assert len(json.dumps(answer)) <= explain_requests.MOST_BYTES
    assert answer["summary"] == [
        "All.",
        f"Samples: the first {len(answer['tables']['Samples'])} of 10000 rows.",
    ]


def test_text_is_printed_as_text_and_unknown_as_unknown():
    rows = [
        {"podName": "\x1b[2J[red]a\nb", "value": None, "note": ""},
        {"podName": "c", "value": float("inf")},
    ]
    answer = {"kind": "MetricSource", "namespace": "n", "name": "a"} | carried(
        Explanation([], {"Samples": rows})
    )
    assert list(as_text(answer))[3:] == [
        "  POD NAME       VALUE",
        "  \ufffd[2J[red]a b   unknown",
        "  c              inf",
    ]
