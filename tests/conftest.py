import matplotlib

matplotlib.use("Agg")

SLOWEST = {"test_nuts.py", "test_sklearn.py"}


def pytest_collection_modifyitems(items):
    """Start the files that compile most first, so that neither process is left working alone."""
    items.sort(key=lambda item: item.path.name not in SLOWEST)
