"""`python -m tests.chaos.limits` overloads a router, and then tries each stated limit with memory capped."""

import resource
import subprocess
import sys

CAP = 512 * 2**20
"""This is the chart's lowest memory limit for a role. It covers both the tests and the code under test."""

TESTS = """
tests/chaos/large_inputs.py
tests/chaos/test_limits.py
tests/cel/test_limits.py
tests/router/test_capacity.py
tests/router/test_limits.py
tests/runtime/test_budget.py
tests/agent/test_allocations.py::test_a_plugin_may_hold_4096_allocations
tests/agent/test_allocations.py::test_what_cannot_be_stored_or_enforced_is_refused
tests/api/test_documents.py::test_a_file_past_the_size_limit_is_refused
tests/api/test_documents.py::test_what_cannot_be_read_is_named_with_its_line
tests/api/test_rules.py::test_a_long_variable_counts_wherever_it_is_read
tests/authoring/test_policy_tests.py::test_a_mistake_in_a_test_is_named
tests/dispatch/test_prefix_index.py
tests/dispatch/test_queue.py::test_keys_past_the_limit_share_one_turn
tests/operator/test_sharding.py::test_labels_past_the_limit_displace_none_and_fit_in_a_lease
tests/router/test_load.py::test_thresholds_have_a_limit_and_unused_ones_make_room
tests/router/test_models.py::test_each_route_has_its_own_limit_and_a_retry_stays_on_its_route
tests/kube/test_explain_requests.py::test_an_answer_too_large_for_a_lease_is_cut_and_says_so
tests/metrics/test_exposition.py::test_refuses_a_page_past_a_limit
tests/metrics/test_sampler.py::test_refuses_a_body_that_is_not_json_or_past_a_limit
tests/metrics/test_window.py
tests/node/test_plugins.py::test_a_model_server_gets_a_bounded_history_and_its_failure_is_unknown
tests/providers/test_prometheus.py::test_many_series_are_summed_up_to_the_limit
tests/providers/test_running.py::test_a_page_past_the_limit_harms_only_its_pod
tests/providers/test_running.py::test_costly_cel_for_the_many_pods_of_one_answer_leaves_the_event_loop_turning
tests/router/test_balancer.py::test_a_negative_priority_and_a_full_queue_get_429_and_a_timeout_503
""".split()  # noqa: SIM905 (one to a line, without quotes)

if __name__ == "__main__":
    overloaded = subprocess.call([sys.executable, "-m", "tests.chaos.overload"])
    resource.setrlimit(resource.RLIMIT_DATA, (CAP, CAP))
    sys.exit(subprocess.call([sys.executable, "-m", "pytest", *TESTS, *sys.argv[1:]]) or overloaded)
