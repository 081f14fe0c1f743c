import os

import pytest
from hypothesis import HealthCheck, Phase
from hypothesis import settings as hypothesis_settings

from tests.support.hosts import agent_in
from tests.support.postgres import INITDB, postgres_server
from tests.support.provider import Provider
from tests.support.talk import fetch
from tests.support.wire.clients import CLIENTS, client_for
from turngraph import OpenAIChat, Settings, SqliteCheckpointer

hypothesis_settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
    phases=[Phase.generate],
)
hypothesis_settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def _own_environment(tmp_path_factory):
    """No key, no download, and nothing of the developer's own set-up."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("TURNGRAPH_", "OPENAI_", "ANTHROPIC_", "AWS_", "GOOGLE_", "LANGSMITH_", "LANGCHAIN_")):
                patch.delenv(name)
        patch.setenv("HOME", str(tmp_path_factory.mktemp("user")))
        patch.setenv("TIKTOKEN_CACHE_DIR", str(tmp_path_factory.mktemp("no-vocabulary")))
        patch.setenv("TURNGRAPH_DOWNLOAD_VOCABULARY", "false")
        patch.setenv("TURNGRAPH_RETRY_SECONDS", "0")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("NO_PROXY", "127.0.0.1")
        yield


@pytest.fixture(autouse=True)
def _checkpoint_ids_follow_the_clock(monkeypatch):
    """LangGraph's ids never go back. After a test that travels in time, they would be ahead of another process's."""
    monkeypatch.setattr("langgraph.checkpoint.base.id._last_v6_timestamp", None)


@pytest.fixture
def provider():
    served = Provider()
    yield served
    served.close()
    assert not [refusal for refusal in served.refused if "invalid history" in str(refusal.body)]


@pytest.fixture
def connect():
    """Start a provider's mock, and return it with its real client."""
    servers = []

    def start(name, step=None, **options):
        servers.append(server := CLIENTS[name][0](step))
        return server, client_for(name, server, **options)

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.fixture
def dsn():
    if not INITDB:
        (pytest.fail if os.environ.get("REQUIRE_POSTGRES") else pytest.skip)("no PostgreSQL server is installed")
    with postgres_server() as url:
        yield url


@pytest.fixture
def home(tmp_path):
    (folder := tmp_path / "home").mkdir()
    return folder


@pytest.fixture
def project(tmp_path):
    (tmp_path / "project/.git").mkdir(parents=True)
    return tmp_path / "project"


@pytest.fixture
def model(provider):
    return OpenAIChat(model="test", base_url=provider.url)


@pytest.fixture
def host():
    """Tests marked `both_hosts` get each host in turn."""
    return "graph"


@pytest.fixture
def build(provider, model, home, host):
    """Make an agent on the provider and a SQLite file. Keywords that name settings become settings."""
    savers = []

    def make(tools=(fetch,), window=64_000, model=model, host=host, **options):
        chosen = {name: options.pop(name) for name in list(options) if name in Settings.model_fields}
        settings = Settings(**{"context_window": window, "max_output_tokens": 500, "home": home, **chosen})
        provider.window = window or provider.window
        if "checkpointer" not in options:
            savers.append(options.setdefault("checkpointer", SqliteCheckpointer(home / "threads.db")))
        return agent_in(host, model, tools, settings=settings, **options)

    yield make
    for saver in savers:
        saver.close()
