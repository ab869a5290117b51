import gc

# Compilers make millions of short-lived objects, which the collector would keep walking through.
gc.set_threshold(100_000, 10, 10)


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="run the slow tests in all their cases")


def pytest_collection_modifyitems(config, items):
    """Without `--slow`, a slow test runs only if it has several cases, and then in its first."""
    if config.getoption("--slow"):
        return
    kept, left_out, seen = [], [], set()
    for item in items:
        is_first = hasattr(item, "callspec") and item.function not in seen
        seen.add(item.function)
        (kept if is_first or not item.get_closest_marker("slow") else left_out).append(item)
    config.hook.pytest_deselected(items=left_out)
    items[:] = kept
