"""Prints what the reference library finds in an archive, and fails unless every location's events nest."""

import json
import sys
from collections import defaultdict

import otf2

stacks = defaultdict(list)
rows = defaultdict(lambda: defaultdict(lambda: [0, 0]))
places = defaultdict(set)
peaks = defaultdict(int)
previous = None

with otf2.reader.open(sys.argv[1]) as trace:
    for location, event in trace.events:
        if isinstance(event, otf2.events.Enter):
            stacks[location].append(event)
        elif isinstance(event, otf2.events.Leave):
            enter, region = stacks[location].pop(), event.region
            assert enter.region is region and enter.time <= event.time
            category = {key.name: value for key, value in enter.attributes.items()}["category"]
            rows[category][region.name][0] += 1
            rows[category][region.name][1] += event.time - enter.time
            places[category].add(f"{location.name}: {region.region_role} {region.paradigm}")
        else:
            assert location is previous, "rocprofv3's reader would fail on this event"
            name = event.metric.members[0].name
            peaks[name] = max(peaks[name], event.values[0])
        previous = location

assert not any(stacks.values())
print(json.dumps({"rows": rows, "places": {key: sorted(value) for key, value in places.items()}, "peaks": peaks}))
