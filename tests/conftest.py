from collections import Counter

import matplotlib.pyplot as plt
import pytest
from probes import uncompiled  # noqa: F401

plt.switch_backend("Agg")

collect_ignore_glob = ["releases/*/manual"]  # programs, which a test runs


@pytest.fixture(autouse=True)
def _no_figure_is_left_open():
    yield
    plt.close("all")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Group the tests by what they compile, and start them first, so no process ends alone."""
    seen = Counter()
    for item in items:
        if marker := item.get_closest_marker("compiles"):
            item.add_marker(pytest.mark.xdist_group(marker.args[0]))
            if marker.args[0] != "conjugate":
                item.add_marker(pytest.mark.slow)
        if (marker := item.get_closest_marker("thorough")) and not item.get_closest_marker("slow"):
            seen[item.function] += 1
            if seen[item.function] <= marker.kwargs.get("but", 0):
                item.own_markers.remove(marker)
    items.sort(key=lambda item: item.get_closest_marker("compiles") is None)
