"""Defines the metrics that a source has without listing them, such as those of known model servers."""

from collections.abc import Sequence
from dataclasses import dataclass

from rheostat.metrics.policy import CacheSize, MetricSpec, SetSpec
from rheostat.metrics.series import Series


class PresetMetric(MetricSpec):
    """Describes a metric that a source has without listing it."""

    series: tuple[str, ...] = ()
    """On a metrics page, the first of these selectors that is present is read."""


@dataclass(frozen=True)
class Preset:
    """Holds the metrics and sets that come with a model server's preset or with a provider."""

    metrics: tuple[PresetMetric, ...] = ()
    sets: tuple[SetSpec, ...] = ()
    repeated_by: frozenset[str] = frozenset()
    """Series of a gauge that differ only in these labels are copies, and count once."""
    time_to_first_token: tuple[str, ...] = ()
    generated_tokens: tuple[str, ...] = ()
    """This histogram and this counter are read only for a metric that asks for them with `fromPreset`. If
    every source had them, their names could clash with a policy's own, and older servers would lack them."""
    units_per_second: float = 1.0
    """The histogram's bounds count this many units in a second."""
    cache_size: CacheSize | None = None

    @classmethod
    def of(cls, *gauges: str, counters: Sequence[str] = ()) -> "Preset":
        """Returns the preset of a provider that gives these metrics by name."""
        return cls(tuple(PresetMetric(name=name, counter=name in counters) for name in (*gauges, *counters)))


def _model_server(
    queue: Sequence[str], running: Sequence[str], requests: Sequence[str], kv_cache: Sequence[str]
) -> tuple[PresetMetric, ...]:
    """Returns the standard metrics. Each argument lists selectors, and the first one present is read."""
    return (
        PresetMetric(name="queue", series=tuple(queue)),
        PresetMetric(name="running", series=tuple(running)),
        PresetMetric(name="kvCache", series=tuple(kv_cache), reduce="max", across_pods="avg"),
        PresetMetric(name="requests", series=tuple(requests), counter=True, if_absent=0.0),
    )


def _triton_engine(name: str) -> tuple[str, ...]:
    """Returns selectors that prefer the engine, since each model of a pipeline counts a request."""
    return name + '{model!~".*(ensemble|(pre|post)processing|_bls).*"}', name


def _vllm_cache(series: Series) -> float:
    """Adds up the engines. Older servers give only blocks, and their product is wrong for hybrid models."""
    return sum(
        int(size)
        if (size := engine.get("kv_cache_size_tokens", "")).isdecimal()
        else int(engine["num_gpu_blocks"]) * int(engine["block_size"])
        for engine in map(dict, series)
    )


def _sglang_cache(series: Series) -> float:
    """Adds up the data-parallel ranks. The other ranks share one cache."""
    return sum({dict(labels).get("dp_rank"): tokens for labels, tokens in series.items()}.values())


def _triton_cache(series: Series) -> float:
    blocks = {dict(labels).get("kv_cache_block_type"): value for labels, value in series.items()}
    return blocks["max"] * blocks["tokens_per"]


PRESETS = {
    "vllm": Preset(
        _model_server(
            ["vllm:num_requests_waiting"],
            ["vllm:num_requests_running"],
            ["vllm:request_success_total"],
            ["vllm:kv_cache_usage_perc", "vllm:gpu_cache_usage_perc"],
        ),
        (SetSpec(name="adapters", series=("vllm:lora_requests_info",), label="running_lora_adapters"),),
        time_to_first_token=("vllm:time_to_first_token_seconds",),
        generated_tokens=("vllm:generation_tokens_total",),
        cache_size=CacheSize("vllm:cache_config_info", _vllm_cache),
    ),
    "sglang": Preset(
        _model_server(
            # With priority scheduling, the series without a priority is the total of the others.
            ['sglang:num_queue_reqs{priority=""}', "sglang:num_queue_reqs"],
            ['sglang:num_running_reqs{priority=""}', "sglang:num_running_reqs"],
            ["sglang:num_requests_total"],
            ["sglang:token_usage"],
        ),
        repeated_by=frozenset({"tp_rank", "pp_rank", "moe_ep_rank"}),
        time_to_first_token=("sglang:time_to_first_token_seconds",),
        generated_tokens=("sglang:generation_tokens_total",),
        cache_size=CacheSize("sglang:max_total_num_tokens", _sglang_cache),
    ),
    "triton": Preset(
        _model_server(
            ['nv_trt_llm_request_metrics{request_type="waiting"}'],
            ['nv_trt_llm_request_metrics{request_type="scheduled"}'],
            _triton_engine("nv_inference_request_success"),
            ['nv_trt_llm_kv_cache_block_metrics{kv_cache_block_type="fraction"}'],
        ),
        time_to_first_token=_triton_engine("nv_inference_first_response_histogram_ms"),
        generated_tokens=("nv_llm_output_token_len_sum",),
        units_per_second=1000.0,
        cache_size=CacheSize("nv_trt_llm_kv_cache_block_metrics", _triton_cache),
    ),
    "llamacpp": Preset(
        (
            PresetMetric(name="queue", series=("llamacpp:requests_deferred",)),
            PresetMetric(name="running", series=("llamacpp:requests_processing",)),
        ),
        generated_tokens=("llamacpp:tokens_predicted_total",),
    ),
}
