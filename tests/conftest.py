import os

import pytest
from hypothesis import settings

from streamd.client import Client
from streamd.demo.launch import launched
from streamd.models import load_profile
from streamd.settings import Settings
from streamd_pipeline.enrolment import enrol, enrolment_speech
from support import short_folder, voice

os.environ["OPENBLAS_NUM_THREADS"] = "1"
settings.register_profile("streamd", deadline=None, derandomize=True, max_examples=25)
settings.load_profile("streamd")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"CI skips nothing: {report.longrepr}"
    return report


@pytest.fixture(autouse=True)
def home(monkeypatch):
    """No test sees the user's own settings or state."""
    for name in [name for name in os.environ if name.startswith("STREAMD_")]:
        monkeypatch.delenv(name)
    with short_folder() as folder:
        monkeypatch.setenv("STREAMD_HOME", str(folder))
        yield folder


@pytest.fixture(scope="session")
def profile():
    with short_folder() as folder:
        return load_profile(Settings(home=str(folder), profile="embedded"))


@pytest.fixture(scope="session")
def allison(profile):
    return enrol(profile, enrolment_speech(profile, [voice("allison-enrol")]))


@pytest.fixture(scope="session")
def daemon():
    """The state folder of a running daemon that knows Allison."""
    with short_folder() as folder, launched(folder, valid_for_s=2, claim_wait_s=2):
        with Client(folder) as client:
            client.enroll("allison", voice("allison-enrol").tobytes())
        yield folder


@pytest.fixture
def client(daemon):
    with Client(daemon) as client:
        yield client
