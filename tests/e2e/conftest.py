import os
import threading
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

import pytest

pytest.register_assert_rewrite("harness")

from agent_model import AGENT  # noqa: E402
from harness import BUNDLED, Server  # noqa: E402
from mock_hub import MockHub  # noqa: E402
from python_package import build_wheel, import_installed, pip  # noqa: E402


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "all: needs the real model or heavy tools")
    config.addinivalue_line("markers", "soak: many streams at once; worth running under sanitizers")
    # What the openai package says of /v1/completions.
    config.addinivalue_line("filterwarnings", "ignore:deprecated$:DeprecationWarning")


@pytest.fixture(scope="session")
def server() -> Iterator[Server]:
    """The bundled model, shared by the tests that leave it as they found it."""
    with Server(BUNDLED) as running:
        yield running.ready()


@pytest.fixture(scope="session")
def agent() -> Iterator[Server]:
    """The model that reasons and calls tools."""
    with Server(AGENT) as running:
        yield running.ready()


@pytest.fixture
def hub(tmp_path: Path) -> Iterator[MockHub]:
    with MockHub(BUNDLED, tmp_path / "cache") as mock:
        threading.Thread(target=mock.serve_forever, args=(0.02,)).start()
        yield mock
        mock.open.set()
        mock.shutdown()


@pytest.fixture(scope="session")
def real_model() -> Path:
    folder = os.environ.get("WEFT_TEST_REAL_MODEL")
    if not folder:
        pytest.skip("WEFT_TEST_REAL_MODEL does not name the folder of SmolLM2-135M-Instruct")
    return Path(folder)


@pytest.fixture(scope="session")
def client_wheel(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return build_wheel(tmp_path_factory.mktemp("wheel"))


@pytest.fixture(scope="session")
def client_path(client_wheel: Path, tmp_path_factory: pytest.TempPathFactory) -> Path:
    """As PYTHONPATH, it lets this interpreter import the installed client."""
    folder = tmp_path_factory.mktemp("client")
    pip("install", "--no-deps", "--target", folder, client_wheel)
    return folder


@pytest.fixture(scope="session")
def weft(client_path: Path) -> ModuleType:
    """The installed client, imported into this process."""
    return import_installed(client_path)
