"""A pytest plugin that prints each failure at once, so that a timeout does not lose it."""


def pytest_runtest_logreport(report):
    if report.failed:
        print(f"\nFAILED {report.nodeid}\n{report.longreprtext}\n{report.capstderr}", flush=True)


def pytest_collectreport(report):
    pytest_runtest_logreport(report)
