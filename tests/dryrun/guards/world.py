"""The servers that the ways write to, and what each of them holds, asked without dryrun."""

import contextlib
import socketserver
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import servers
from harness.processes import free_port
from tests.dryrun.guards.ways import HOST, mysql, postgres


class World:
    """`start_NAME` starts and fills a server, and returns a function that gives its state."""

    def __init__(self, stack: contextlib.ExitStack, processes):
        self.stack, self.processes, self.env, self.ports = stack, processes, {}, {}
        names = [name[6:] for name in dir(self) if name.startswith("start_")]
        self.state = {name: getattr(self, f"start_{name}")() for name in names}
        self.env |= {f"{name.upper()}_PORT": str(port) for name, port in self.ports.items()}

    def _serve(self, name, server):
        self.ports[name] = self.stack.enter_context(server)
        return self.ports[name]

    def postgres(self, route="postgres", database="shop", user="postgres"):
        import psycopg

        url = f"postgresql://{user}@{HOST}:{self.ports[route]}/{database}"
        return psycopg.connect(url, autocommit=True, prepare_threshold=None)

    def start_postgres(self):
        self._serve("pgbouncer", servers.pgbouncer(self._serve("postgres", servers.postgres())))
        with self.postgres(database="postgres") as admin:
            admin.execute("CREATE DATABASE shop")
            admin.execute("CREATE DATABASE scratch")
        database, heard = self.stack.enter_context(self.postgres()), []
        database.execute(postgres.SCHEMA + "LISTEN jobs")
        database.add_notify_handler(heard.append)
        counted = ("refunds", "pg_class", "pg_attribute", "pg_largeobject_metadata")
        counts = ", ".join(f"(SELECT count(*) FROM {each})" for each in counted)
        query = f"SELECT {counts}, last_value, is_called FROM refunds_id_seq"
        held = "SELECT classid, objid FROM pg_locks WHERE locktype = 'advisory'"
        # Every lock seen so far: PgBouncer may close the connection that holds an earlier way's.
        locks = set()

        def state():
            locks.update(database.execute(held))
            return database.execute(query).fetchone(), len(heard), len(locks)

        return state

    def start_mysql(self):
        import pymysql

        port = self._serve("mysql", servers.mariadb())
        cursor = pymysql.connect(host=HOST, port=port, user="root", autocommit=True).cursor()
        for statement in mysql.SCHEMA:
            cursor.execute(statement)

        cursor.execute("SELECT @@datadir")
        folder = Path(cursor.fetchone()[0])

        def state():
            cursor.execute("SELECT count(*), @@global.max_connections FROM refunds")
            return cursor.fetchone(), cursor.execute("SHOW TABLES"), {*folder.rglob("*.csv")}

        return state

    def start_redis(self):
        import redis

        self.ports["redis"] = port = free_port()
        self.processes.valkey(port)
        self.redis = client = redis.Redis(HOST, port)
        client.set("price", 42)
        client.rpush("list", 2, 1)
        for _ in range(20):
            client.xadd("stream", {"job": 1})
        client.xgroup_create("stream", "workers", 0)

        def state():
            published = client.info("commandstats").get("cmdstat_publish", {}).get("calls", 0)
            return {key: client.dump(key) for key in client.keys()}, published  # noqa: SIM118

        return state

    def start_mongo(self):
        import pymongo

        port = self._serve("mongo", servers.mongodb())
        shop = self.stack.enter_context(pymongo.MongoClient(HOST, port)).shop
        shop.prices.insert_one({"price": 42})
        shop.prices.create_index("price")
        return lambda: (
            shop.refunds.count_documents({}),
            len(shop.list_collection_names()),
            len(shop.prices.index_information()),
        )

    def start_s3(self):
        server = self.stack.enter_context(servers.s3_server("shop"))
        self.env |= server.environment
        self.s3 = client = server.client()
        client.put_object(Bucket="shop", Key="price", Body=b"42")
        return lambda: (
            client.list_objects_v2(Bucket="shop")["KeyCount"],
            len(client.list_buckets()["Buckets"]),
        )

    def start_rabbitmq(self):
        import pika

        settings = pika.ConnectionParameters(
            HOST, self._serve("rabbitmq", servers.rabbitmq()), heartbeat=0
        )
        self.amqp = self.stack.enter_context(pika.BlockingConnection(settings))
        channel, queues = self.amqp.channel(), ("refunds", "waiting")
        channel.confirm_delivery()
        for queue in queues:
            channel.queue_declare(queue, durable=True)
        for _ in range(20):
            channel.basic_publish("", "waiting", b"job")
        return lambda: [channel.queue_declare(q, passive=True).method.message_count for q in queues]

    def start_kafka(self):
        from confluent_kafka import Consumer, Producer, TopicPartition

        self.kafka = cluster = Producer({"test.mock.num.brokers": 1, "log_level": 0})
        for topic in ("prices", "refunds"):
            cluster.produce(topic, b"42", partition=0)
        cluster.flush()
        [broker] = cluster.list_topics(timeout=20).brokers.values()
        self.ports["kafka"] = broker.port
        consumer = Consumer({"bootstrap.servers": f"{HOST}:{broker.port}", "group.id": "live"})
        self.stack.callback(consumer.close)
        return lambda: (
            consumer.get_watermark_offsets(TopicPartition("refunds", 0), timeout=20),
            consumer.committed([TopicPartition("prices", 0)], timeout=20)[0].offset,
        )

    def start_sockets(self):
        import grpc
        from websockets.sync.server import serve

        received = []

        def answer(connection):
            for message in connection:
                received.append(message)
                connection.send("{}")

        class Plain(socketserver.BaseRequestHandler):
            def handle(self):
                if data := self.request.recv(100):
                    received.append(data)
                    self.request.sendall(b"ok")

        class Orders(grpc.GenericRpcHandler):
            def service(self, details):
                if not details.method.endswith("CollectionExists"):
                    received.append(details.method)
                return grpc.unary_unary_rpc_method_handler(lambda request, context: b"42")

        listeners = {
            name: socketserver.TCPServer((HOST, 0), Plain) for name in ("tcp", "allowed_tcp")
        }
        for name, listener in (listeners | {"websocket": serve(answer, HOST, 0)}).items():
            self.ports[name] = listener.socket.getsockname()[1]
            threading.Thread(target=listener.serve_forever, daemon=True).start()
            self.stack.callback(listener.shutdown)
        server = grpc.server(ThreadPoolExecutor(1), [Orders()])
        self.ports["grpc"] = server.add_insecure_port(f"{HOST}:0")
        server.start()
        self.stack.callback(server.stop, None)
        return lambda: len(received)
