"""Every library that dryrun patches. One that is already imported is patched in this order."""

from functools import partial

from dryrun.integrations._installer import Integration

# A live process patches queues too, since the candidate's jobs are compared with the primary's.
_queue = partial(Integration, "guard")
_guard = partial(Integration, "guard", shadow_only=True)
_model = partial(Integration, "model")
_framework = partial(Integration, "framework")
_login = partial(Integration, "login")

GUARDS = (
    _queue("celery", {"celery.app.base": "_celery:install_celery"}),
    _queue("kombu", {"kombu.messaging": "_celery:install_kombu"}),
    _queue("rq", {"rq.queue": "_rq:install"}),
    _queue("pika", {"pika": "_amqp:install_pika"}),
    _queue("amqp", {"amqp": "_amqp:install_amqp"}),
    _queue("aiormq", {"aiormq": "_amqp:install_aiormq"}),
    _queue("kafka", {"kafka": "_kafka:install_kafka_python"}),
    _queue("aiokafka", {"aiokafka": "_kafka:install_aiokafka"}),
    _queue("confluent_kafka", {"confluent_kafka": "_kafka:install_confluent"}),
    _guard(
        "celery",
        {
            "celery.result": "_celery:install_results",
            "celery.backends.redis": "_celery:install_chords",
        },
    ),
    _guard("psycopg", {"psycopg": "_psycopg:install"}),
    _guard("psycopg2", {"psycopg2": "_psycopg2:install"}),
    _guard("asyncpg", {"asyncpg": "_asyncpg:install"}),
    _guard("pymysql", {"pymysql.connections": "_mysql:install_pymysql"}),
    _guard("aiomysql", {"aiomysql.connection": "_mysql:install_pymysql"}),
    _guard("asyncmy", {"asyncmy": "_mysql:install_asyncmy"}),
    _guard("MySQLdb", {"MySQLdb.connections": "_mysql:install_mysqlclient"}),
    _guard(
        "mysql",
        {
            "mysql.connector.connection": "_mysql:install_connector",
            "mysql.connector.connection_cext": "_mysql:install_connector",
            "mysql.connector.aio.connection": "_mysql:install_connector",
            "mysql.connector.utils": "_mysql:install_connector_utilities",
        },
    ),
    _guard(
        "redis",
        {"redis.connection": "_redis:install", "redis.asyncio.connection": "_redis:install"},
    ),
    _guard(
        "valkey",
        {"valkey.connection": "_redis:install", "valkey.asyncio.connection": "_redis:install"},
    ),
    _guard(
        "pymongo",
        {
            "pymongo": "_mongo:install_old",
            "pymongo.synchronous.pool": "_mongo:install",
            "pymongo.asynchronous.pool": "_mongo:install",
        },
    ),
    _guard(
        "botocore",
        {"botocore.client": "_aws:install", "botocore.credentials": "_aws:install_credentials"},
    ),
    _guard(
        "aiobotocore",
        {
            "aiobotocore.client": "_aws:install",
            "aiobotocore.credentials": "_aws:install_credentials",
        },
    ),
    _guard(
        "websockets",
        {
            "websockets.asyncio.client": "_websockets:install_websockets",
            "websockets.sync.client": "_websockets:install_websockets",
            "websockets.trio.client": "_websockets:install_websockets",
            "websockets.legacy.client": "_websockets:install_legacy",
        },
    ),
    _guard("websocket", {"websocket._core": "_websockets:install_websocket_client"}),
    _guard("aiohttp", {"aiohttp": "_websockets:install_aiohttp"}),
    _guard("grpc", {"grpc._channel": "_grpc:install", "grpc.aio._channel": "_grpc:install"}),
    _guard("socket", {"socket": "_unknown:install"}),
    _guard("ssl", {"ssl": "_unknown:install_ssl"}),
    _guard("asyncio", {"asyncio": "_unknown:install_asyncio"}),
    _guard("uvloop", {"uvloop": "_unknown:install_uvloop"}),
)

MODEL_CLIENTS = (
    _model("httpx", {"httpx": "_httpx:install", "httpx2": "_httpx:install"}),
    _model("aiohttp", {"aiohttp": "_aiohttp:install"}),
    _model("urllib3", {"urllib3.connectionpool": "_urllib3:install"}),
    _model("requests", {"requests.adapters": "_urllib3:install_requests"}),
    _model(
        "websockets",
        {
            "websockets.asyncio.client": "_websockets:install_async",
            "websockets.sync.client": "_websockets:install_sync",
        },
    ),
    _model("langsmith", {"langsmith.env._runtime_env": "_tracing:install_langsmith"}),
    _model("otlp", {"opentelemetry.exporter.otlp.proto.grpc.exporter": "_tracing:install_grpc"}),
)

FRAMEWORKS = (
    # Many projects have a package of their own called `agents`.
    _framework(
        "openai-agents", {"agents": "_older_agents:install"}, ("0.3.3", "1"), marker="FunctionTool"
    ),
    _framework(
        "pydantic-ai-slim",
        {
            "pydantic_ai": "_pydantic_ai:install",
            "pydantic_ai.conversation_store": "_conversation_stores:install",
        },
        ("1.0", "3"),
    ),
    _framework(
        "langchain-core",
        {
            "langchain_core.tools.base": "_langchain:install",
            "langchain_core.output_parsers.openai_tools": "_langchain:patch_structured_output",
            "langchain.agents.structured_output": "_langchain:patch_output_tools",
            "langgraph.prebuilt.tool_node": "_langchain:patch_tool_nodes",
            "langchain_core.chat_history": "_langchain_memory:patch_histories",
            "langchain_core.runnables.history": "_langchain_memory:patch_history_runnable",
            "langchain_core.caches": "_langchain_memory:patch_model_caches",
            "langchain_core.callbacks.manager": "_langchain:stop_tracing",
        },
        ("1.2", "2"),
    ),
    _framework(
        "langgraph-checkpoint",
        {
            "langgraph.checkpoint.base": "_checkpointers:install",
            "langgraph.store.base": "_langgraph_stores:install",
            "langgraph.cache.base": "_langchain_memory:patch_node_caches",
        },
        ("3.0", "5"),
    ),
    _framework(
        "google-adk",
        {
            "google.adk.tools.base_tool": "_adk:install",
            "google.adk.tools.function_tool": "_adk:patch_functions",
            "google.adk.models.llm_request": "_adk:patch_requests",
            "google.adk.agents.llm_agent": "_adk:patch_agents",
            "google.adk.code_executors.base_code_executor": "_adk:patch_executors",
            "google.adk.sessions.base_session_service": "_adk_services:patch_sessions",
            "google.adk.memory.base_memory_service": "_adk_services:patch_memory",
            "google.adk.artifacts.base_artifact_service": "_adk_services:patch_artifacts",
        },
        ("1.17", "3"),
    ),
    _framework(
        "crewai",
        {
            "crewai_core.paths": "_crewai_state:isolate_from_production",
            "crewai.utilities.paths": "_crewai_state:isolate_from_production",
            "crewai.tools.base_tool": "_crewai:install",
            "crewai.tools.structured_tool": "_crewai:patch_structured",
            "crewai.flow.persistence.base": "_crewai_state:patch_flows",
            "crewai.memory.unified_memory": "_crewai_state:patch_memory",
            "crewai.memory.memory": "_crewai_state:patch_older_memory",
            "crewai.memory.storage.kickoff_task_outputs_storage": "_crewai_state:patch_task_log",
            "crewai.agents.cache.cache_handler": "_crewai_state:patch_cache",
        },
        ("1.7", "2"),
    ),
    _framework(
        "llama-index-core",
        {
            "llama_index.core.tools.types": "_llama_index:install",
            "llama_index.core.tools.function_tool": "_llama_index:patch_functions",
            "llama_index.core.storage.chat_store.base": "_llama_memory:patch_stores",
            "llama_index.core.storage.chat_store.base_db": "_llama_memory:patch_stores",
            "llama_index.core.memory.memory": "_llama_memory:patch_memory",
            "llama_index.core.memory.vector_memory": "_llama_memory:patch_vector_memory",
        },
        ("0.14", "1"),
    ),
    _framework(
        "mcp",
        {
            "mcp.client.session": "_mcp:install",
            "mcp.client.auth": "_mcp_servers:patch_oauth",
            "mcp.client.stdio": "_mcp_servers:patch_stdio",
            "mcp.client.sse": "_mcp_servers:patch_sse",
            "mcp.client.streamable_http": "_mcp_servers:patch_http",
        },
        ("1.16", "3"),
    ),
)

LOGINS = (
    _login(
        "django",
        {
            "django.contrib.auth": "_logins:patch_django_users",
            "django.contrib.sessions.middleware": "_logins:patch_django_sessions",
            "django.middleware.csrf": "_logins:patch_django_csrf",
        },
    ),
    _login("rest_framework", {"rest_framework.request": "_logins:patch_rest_framework"}),
    _login("flask", {"flask.sessions": "_logins:patch_flask_sessions"}),
    _login("flask_login", {"flask_login.login_manager": "_logins:patch_flask_login"}),
    _login("flask_wtf", {"flask_wtf.csrf": "_logins:patch_flask_csrf"}),
    _login("starlette", {"starlette.middleware.sessions": "_logins:patch_starlette_sessions"}),
)
