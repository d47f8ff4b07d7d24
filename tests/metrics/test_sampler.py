import json
from datetime import UTC, datetime

import pytest

from rheostat.metrics.presets import PRESETS
from rheostat.metrics.sampler import FIRST_SAMPLE, JSON_LIMIT, Sampler
from rheostat.metrics.samples import FetchError
from rheostat.providers.spec import METRIC_SOURCE, SOURCE_WITH_CACHE_SIZE
from tests.support.sources import policy, source

CODES = 'h{code="200"} 1\nh{code="500",path="/a.b"} 2\nh{code="503"} 4\nh{code="1500"} 8\nh 16\n'


def read(page, **spec):
    return Sampler().read_page(policy(**spec), page.encode(), 0)


def value(page, **metric):
    return read(page, metrics=[{"name": "m", **metric}]).metrics.get("m")


def rates(*pages, **metric):
    """Returns the rates of the counter `c`, read from pages that are two seconds apart."""
    compiled, sampler = policy(metrics=[{"name": "m", "series": "c", "counter": True, **metric}]), Sampler()
    return [
        sampler.read_page(compiled, page.encode(), 2 * at).metrics.get("m") for at, page in enumerate(pages)
    ]


def from_json(body, expression, **metric):
    compiled = policy(http={"url": "http://queue"}, metrics=[{"name": "m", "value": expression, **metric}])
    return Sampler().read_json(compiled, body.encode(), 0, datetime(2026, 1, 1, 0, 1, tzinfo=UTC))


@pytest.mark.parametrize(
    ("series", "expected"),
    [
        ("h", 31),
        ('h{code="200"}', 1),
        ("h{code!='200'}", 30),
        ('h{code=~"5.."}', 6),
        ('h{code!~"5..|200"}', 24),
        ('h{code=""}', 16),
        ('h { code =~ "5..", path != "", }', 2),
        ("h{path=~`/a\\.b`}", 2),
        ('{"h", "code"="\\x32\\u00300"}', 1),
        ('{__name__="h",code="503"}', 4),
        ('h{code="404"}', None),
        (["gone", 'h{code="404"}', 'h{code="503"}', "h"], 4),
    ],
)
def test_selects_series_as_promql_does(series, expected):
    assert value(CODES, series=series) == expected


@pytest.mark.parametrize(("how", "expected"), [("sum", 31), ("avg", 6.2), ("min", 1), ("max", 16)])
def test_reduces_the_matching_series(how, expected):
    assert value(CODES, series="h", reduce=how) == expected


@pytest.mark.parametrize("bad", ["NaN", "+Inf", "-Inf", "1e999", "oops"])
@pytest.mark.parametrize("how", ["sum", "min", "max"])
def test_a_bad_value_is_unknown_and_not_absent(bad, how):
    assert value(f'h{{a="1"}} 1\nh{{a="2"}} {bad}\n', series='h{a!=""}', reduce=how, ifAbsent=0) is None


def test_a_sum_that_overflows_is_unknown():
    assert value('h{a="1"} 1e308\nh{a="2"} 1e308\n', series="h") is None


def test_if_absent_stands_in_for_a_missing_series():
    assert value("other 1\n", series="h", ifAbsent=3) == 3


@pytest.mark.parametrize(
    ("pages", "expected"),
    [
        (["c 500", "c 510", "c 510"], [None, 5, 0]),
        (["c 500", "c 1"], [None, 0.5]),
        (["", "", "c 1", "c 1"], [0, 0, 0.5, 0]),
        (['c{a="1"} 9\nc{a="2"} 0', 'c{a="2"} 8\nc{a="1"} 1'], [None, 4.5]),
        (['c{a="1",b="2"} 9', 'c{b="2",a="1"} 9'], [None, 0]),
        (['c{a="1"} 9\nc{a="2"} 5', 'c{a="1"} 9'], [None, 0]),
        (["c 1000000", "", "c 1000004"], [None, 0, 2]),
        (["c 1000000", "", "c 1000000", "c 1000000"], [None, 0, 0.5, 0]),
        (["c 10", "c NaN", "c 14"], [None, None, 1]),
    ],
    ids=["rises", "resets", "appears", "one resets", "reordered", "one goes", "returns", "same again", "NaN"],
)
def test_a_counter_gives_a_rate_and_never_hides_activity(pages, expected):
    assert rates(*pages, ifAbsent=0) == expected


def test_a_counter_that_appears_is_activity_without_if_absent_too():
    assert rates("", "c 1") == [None, 0.5]


def test_expressions_read_metrics_sets_and_variables():
    sample = read(
        'vllm:num_requests_waiting 3\nextra 4\nvllm:lora_requests_info{running_lora_adapters="a,b"} 1\n',
        preset="vllm",
        variables=[{"name": "both", "expression": "metrics.queue + metrics.extra"}],
        metrics="""
          - {name: busy, expression: variables.both}
          - {name: extra, series: extra}
          - {name: each, expression: metrics.busy / double(size(sets.adapters))}
          - {name: one, expression: 1}
          - {name: lost, expression: metrics.running + 1.0}
          - {name: endless, expression: metrics.queue / 0.0}
        """,
    )
    assert sample.metrics == {"queue": 3, "requests": 0, "extra": 4, "busy": 7, "each": 3.5, "one": 1}
    assert sample.unknown["lost"] == "metrics.running is unknown"
    assert "infinite" in sample.unknown["endless"]


def test_an_expression_waits_for_its_counter():
    sample = read("c 1", metrics="[{name: c, series: c, counter: true}, {name: e, expression: metrics.c}]")
    assert sample.unknown == {"c": FIRST_SAMPLE, "e": FIRST_SAMPLE}


@pytest.mark.parametrize("queues", [(0, 7), (7, 0)])
@pytest.mark.parametrize("cache", ["kv_cache_usage_perc", "gpu_cache_usage_perc"])
def test_vllm_adds_counts_but_not_fractions(queues, cache):
    page = "".join(
        f'vllm:num_requests_waiting{{engine="{at}"}} {queue}\nvllm:{cache}{{engine="{at}"}} 0.75\n'
        for at, queue in enumerate(queues)
    )
    sample = read(page, preset="vllm")
    assert sample.metrics == {"queue": 7, "kvCache": 0.75, "requests": 0}
    assert sample.sets == {"adapters": []}


def test_a_set_comes_from_the_series_with_the_greatest_value():
    page = "".join(
        f'vllm:lora_requests_info{{running_lora_adapters="{names}"}} {at}\n'
        for names, at in (("old", "1.70e9"), ("b, a,", "1.72e9"), ("", "1.71e9"))
    )
    assert read(page, preset="vllm").sets == {"adapters": ["a", "b"]}
    assert read(page + "vllm:lora_requests_info NaN\n", preset="vllm").sets == {}


def test_sglang_counts_each_data_parallel_rank_once():
    page = "".join(
        f'sglang:{name}{{dp_rank="{rank // 2}",tp_rank="{rank}",moe_ep_rank="{rank}"}} {values[rank // 2]}\n'
        for name, values in (
            ("num_queue_reqs", (3, 4)),
            ("num_running_reqs", (1, 1)),
            ("token_usage", (0.5, 0.2)),
        )
        for rank in range(4)
    )
    assert read(page, preset="sglang").metrics == {"queue": 7, "running": 2, "kvCache": 0.5, "requests": 0}


def test_triton_tells_series_apart_by_label():
    page = """
        nv_trt_llm_request_metrics{model="m",request_type="waiting"} 2
        nv_trt_llm_request_metrics{model="m",request_type="scheduled"} 5
        nv_trt_llm_request_metrics{model="m",request_type="max"} 512
        nv_trt_llm_kv_cache_block_metrics{kv_cache_block_type="fraction"} 0.25
        nv_trt_llm_kv_cache_block_metrics{kv_cache_block_type="max"} 6239
    """
    assert read(page, preset="triton").metrics == {"queue": 2, "running": 5, "kvCache": 0.25, "requests": 0}


def test_a_listed_metric_replaces_the_presets():
    page = "vllm:num_requests_waiting 1\nmine 2\n"
    assert read(page, preset="vllm", metrics="[{name: queue, series: mine}]").metrics["queue"] == 2


@pytest.mark.parametrize(
    ("body", "expression", "expected"),
    [
        ('{"ready": 3, "unacked": 1}', "(body.ready + body.unacked) / 2.0", 2),
        ('\ufeff{"n": "4"}\r\n', "double(body.n)", 4),
        ("[1, 2, 3]", "size(body)", 3),
        ("7", "body", 7),
        ('{"oldest": "2026-01-01T00:00:00Z"}', "(now - timestamp(body.oldest)).getSeconds()", 60),
        *((absent, "body.n", -1) for absent in ('{"m": 1}', '{"n": null}', "", "null", "[]")),
        *((bad, "body.n", None) for bad in ('{"n": "4"}', '{"n": true}', '{"n": NaN}', '{"n": 1e999}')),
        (f'{{"n": {"9" * 5000}}}', "body.n", None),
    ],
)
def test_reads_a_number_from_json(body, expression, expected):
    assert from_json(body, expression, ifAbsent=-1).metrics.get("m") == expected


@pytest.mark.parametrize("expression", ["body.n", "double(body.n)", "body[body.n]", "int(timestamp(body.n))"])
def test_no_reason_quotes_the_body(expression):
    assert "hunter2" not in from_json(json.dumps({"n": "hunter2"}), expression).unknown["m"]


@pytest.mark.parametrize(
    ("body", "complaint"),
    [("<html>", "not JSON"), ("[" * 100_000, "nested"), (" " * (JSON_LIMIT + 1), "4 MiB")],
    ids=["html", "deep", "large"],
)
def test_refuses_a_body_that_is_not_json_or_past_a_limit(body, complaint):
    with pytest.raises(FetchError, match=complaint):
        from_json(body, "1")


@pytest.mark.parametrize("totals", [(50_200, 49_900), (50_200, 3_000), (52, 49)])
def test_a_counter_that_two_processes_answer_for_is_unknown_with_its_likely_cause(totals):
    compiled, sampler = policy(metrics=[{"name": "m", "series": "c", "counter": True}]), Sampler()
    samples = [sampler.read_page(compiled, f"c {totals[at % 2] + at}\n".encode(), 2 * at) for at in range(40)]
    assert all("several processes" in sample.unknown["m"] for sample in samples[5:])


def test_a_large_counter_that_falls_a_little_never_gives_its_total_as_a_rate():
    assert set(rates(*["c 50200\n", "c 49900\n"] * 5)) == {None}


def test_a_real_restart_of_a_large_counter_is_still_a_reset():
    assert rates("c 50200\n", "c 50400\n", "c 300\n", "c 500\n") == [None, 100, 150, 100]


def test_a_counter_is_believed_again_once_it_has_kept_rising():
    assert rates("c 1000\n", "c 600\n", "c 700\n", "c 800\n") == [None, None, None, 50]
    assert rates(*["c 900\n", "c 800\n"] * 3, *(f"c {1000 + 2 * at}\n" for at in range(21)))[-1] == 1


@pytest.mark.parametrize("counts", [{"": 10, "0": 6, "1": 4}, {"0": 6, "1": 4}])
def test_sglang_s_priorities_are_not_added_to_their_total(counts):
    page = "".join(
        f'sglang:{name}{{priority="{priority}",tp_rank="{rank}"}} {count}\n'
        for name in ("num_queue_reqs", "num_running_reqs")
        for priority, count in counts.items()
        for rank in (0, 1)
    )
    metrics = read(page, preset="sglang").metrics
    assert (metrics["queue"], metrics["running"]) == (10, 10)


@pytest.mark.parametrize(
    "models",
    [
        ("ensemble", "preprocessing", "tensorrt_llm", "postprocessing"),
        ("tensorrt_llm_bls", "preprocessing", "tensorrt_llm", "postprocessing"),
        ("llama",),
    ],
)
def test_triton_counts_a_request_once_for_its_whole_pipeline(models):
    compiled, sampler = policy(preset="triton"), Sampler()
    for count in (0, 1):
        page = "".join(
            f'nv_inference_request_success{{model="{name}",version="1"}} {count}\n' for name in models
        )
        sample = sampler.read_page(compiled, page.encode(), count)
    assert sample.metrics["requests"] == 1


def test_llama_cpp_gives_its_deferred_and_its_running_requests():
    page = "llamacpp:requests_processing 2\nllamacpp:requests_deferred 5\n"
    assert read(page, preset="llamacpp").metrics == {"queue": 5, "running": 2}


@pytest.mark.parametrize(
    ("preset", "series", "tokens"),
    [
        ("vllm", ['{block_size="16",num_gpu_blocks="100"} 1'], 1600),
        ("vllm", ['{block_size="16",kv_cache_size_tokens="None",num_gpu_blocks="100"} 1'], 1600),
        ("vllm", [f'{{engine="{n}",kv_cache_size_tokens="900",num_gpu_blocks="1"}} 1' for n in "01"], 1800),
        ("vllm", ['{block_size="16",num_gpu_blocks="None"} 1'], 0),
        ("sglang", [f'{{dp_rank="{rank // 2}",tp_rank="{rank}"}} 500' for rank in range(4)], 1000),
        ("sglang", [" +Inf"], 0),
        ("triton", ['{kv_cache_block_type="max"} 10', '{kv_cache_block_type="tokens_per"} 64'], 640),
        ("triton", [], 0),
    ],
)
def test_a_router_reads_the_size_of_the_prefix_cache_and_the_operator_does_not(preset, series, tokens):
    page = "".join(f"{PRESETS[preset].cache_size.series}{rest}\n" for rest in series).encode()
    sizes = [
        Sampler().read_page(kind.load(source("llama", preset=preset))[1], page, 0).cache_tokens
        for kind in (SOURCE_WITH_CACHE_SIZE, METRIC_SOURCE)
    ]
    assert sizes == [tokens, 0]
