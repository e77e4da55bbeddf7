import gc
import os
import uuid

import psycopg
import pytest
from hypothesis import settings

from streamd.base.settings import Settings
from streamd.client import Client
from streamd.demo.launch import launched
from streamd.models import SHIPPED, load_profile, read_parts
from streamd_pipeline.call import warm_up
from streamd_pipeline.voiceprints.enrolment import enrol, enrolment_speech
from support import FORGETFUL, short_folder, voice

os.environ |= {"OPENBLAS_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1"}
gc.set_threshold(200_000)
settings.register_profile("streamd", deadline=None, derandomize=True, max_examples=25)
settings.load_profile("streamd")


def pytest_sessionstart(session):
    """Compiles the kernels once, before every worker and daemon would do it at the same time."""
    if getattr(session.config.option, "numprocesses", 0) and not hasattr(
        session.config, "workerinput"
    ):
        with short_folder() as folder:
            warm_up(load_profile(Settings(home=str(folder), profile="embedded")))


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


@pytest.fixture
def postgres():
    """The URL of an empty database on the server that TEST_POSTGRES_URL names."""
    if not (server := os.environ.get("TEST_POSTGRES_URL")):
        pytest.skip("needs TEST_POSTGRES_URL, as .ci/run sets it")
    name = f"test_{uuid.uuid4().hex}"
    with psycopg.connect(server, autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {name}")
        yield f"{server.rpartition('/')[0]}/{name}"
        admin.execute(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture(scope="session")
def profile():
    with short_folder() as folder:
        return load_profile(Settings(home=str(folder), profile="embedded"))


@pytest.fixture(scope="session")
def gmm_model():
    return read_parts(SHIPPED / "gmm-reference.npz")["gmm"]


@pytest.fixture(scope="session")
def allison(profile):
    return enrol(profile, enrolment_speech(profile, [voice("allison-enrol")]))


@pytest.fixture(scope="session")
def carlo(profile):
    return enrol(profile, enrolment_speech(profile, [voice("carlo", 0, 25)]))


@pytest.fixture(scope="session")
def daemon():
    """The state folder of a running daemon that knows Allison, and remembers no call."""
    with short_folder() as folder, launched(folder, valid_for_s=2, claim_wait_s=2, **FORGETFUL):
        with Client(folder) as client:
            client.enroll("allison", voice("allison-enrol").tobytes())
        yield folder


@pytest.fixture
def client(daemon):
    with Client(daemon) as client:
        yield client


@pytest.fixture
def call_id():
    return str(uuid.uuid4())


@pytest.fixture
def feed(client, call_id):
    with client.subscribe(call_id) as feed:
        yield feed
