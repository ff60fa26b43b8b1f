"""What a relay holds, and whether that levels off."""

from statistics import median

import psutil

SLACK = {"MB": 8, "threads": 4, "open files": 24}
"""Pools fill and connections come and go by this much, with nothing leaking."""


def sample(relay):
    process = psutil.Process(relay.process.pid)
    megabytes = round(process.memory_info().rss / 2**20)
    return {"MB": megabytes, "threads": process.num_threads(), "open files": process.num_fds()}


def keeps_growing(values, slack):
    """Whether all of the last third is over 5% above the middle one. The first is warm-up."""
    third = len(values) // 3
    return min(values[-third:]) > median(values[third:-third]) * 1.05 + slack


def judge(samples, problems, where):
    for name, slack in SLACK.items():
        values = [one[name] for one in samples]
        yield f"{name}: {' '.join(map(str, values))}"
        if keeps_growing(values, slack):
            problems.append(f"{where}: the relay's {name} keep growing: {values}")
