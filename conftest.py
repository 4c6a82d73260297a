"""What holds for the tests of the plugins too."""

import os

import pytest

# The tests' servers are on loopback, which a machine's proxy cannot reach.
os.environ["no_proxy"] = f"127.0.0.1,localhost,{os.environ.get('no_proxy', '')}".rstrip(",")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """CI has every real part, so a skip there means that something went untested."""
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
    return report


pytest_make_collect_report = pytest_runtest_makereport
