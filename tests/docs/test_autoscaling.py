"""The manual's KEDA manifest, under a model of Kubernetes's autoscaler with its defaults."""

import random
import re
from math import ceil
from statistics import mean

import pytest
import yaml

from tests.docs.pages import ROOT

MANUAL = (ROOT / "docs" / "guides" / "production.md").read_text()
SPEC = yaml.safe_load(re.search(r"```yaml\n(apiVersion.*?)```", MANUAL, re.DOTALL)[1])["spec"]
SLOTS = 8
A_MINUTE = 4  # Prometheus scrapes, and the autoscaler decides, every 15 seconds.
TOLERANCE, STABILIZATION = 0.1, 5 * A_MINUTE


def fleet_sizes(trigger, demands, seed):
    """`demands` are the slots that the limit would fill at each step. A pod takes a minute."""
    query, target = trigger["metadata"]["query"], float(trigger["metadata"]["threshold"])
    series, minutes = re.search(r"avg_over_time\((\w+)\{.*\}\[(\d+)m\]", query).groups()
    noise, sizes, samples, wishes = random.Random(seed), [1], [], []
    for demand in demands:
        size, ready = sizes[-1], min(sizes[-A_MINUTE:])
        wanted = max(0, noise.gauss(demand, demand**0.5))
        scrape = {
            "throttle_running_jobs": min(wanted, ready * SLOTS),
            "throttle_queue_needs_worker": wanted > ready * SLOTS,
        }
        samples.append(scrape[series])
        value = mean(samples[-int(minutes) * A_MINUTE :])
        is_average = trigger["metricType"] == "AverageValue"
        ratio = value / target / (size if is_average else 1)
        wish = ceil(value / target if is_average else ratio * ready)
        wishes.append(size if abs(ratio - 1) <= TOLERANCE else wish)
        size = min(
            max(wishes[-1], min(size, max(wishes[-STABILIZATION:]))), max(2 * size, size + 4)
        )
        sizes.append(min(max(size, SPEC["minReplicaCount"]), SPEC["maxReplicaCount"]))
    return sizes


@pytest.mark.parametrize("demand", [10, 40, 90])
def test_the_fleet_settles_where_the_limit_binds(demand):
    hour = 60 * A_MINUTE
    for seed in range(5):
        sizes = fleet_sizes(SPEC["triggers"][0], [demand] * 3 * hour + [0] * hour, seed)
        settled = sizes[hour // 2 : 3 * hour]
        assert min(settled) * SLOTS >= demand
        assert max(sizes) - min(settled) <= 3
        assert sizes[-1] == 1


def test_a_fleet_that_follows_needs_worker_never_settles():
    query = 'max(avg_over_time(throttle_queue_needs_worker{queue="celery"}[2m]))'
    trigger = {"metricType": "Value", "metadata": {"query": query, "threshold": "0.2"}}
    sizes = fleet_sizes(trigger, [40] * 180 * A_MINUTE, 0)[-60 * A_MINUTE :]
    assert (min(sizes), max(sizes)) == (1, 20)
