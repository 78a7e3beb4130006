"""Against librdkafka's mock cluster, which speaks Kafka's protocol on a real socket."""

import uuid

from tests.dryrun.guards.ways import HOST, handed_off, other, port, reads, stopped

RECORD = b'{"order": 7}'


def servers():
    return f"{HOST}:{port('kafka')}"


def consumer(**settings):
    import confluent_kafka

    return confluent_kafka.Consumer({"bootstrap.servers": servers(), "group.id": "live"} | settings)


@handed_off("kafka.produce")
def confluent_produce():
    from confluent_kafka import Producer

    delivered, producer = [], Producer({"bootstrap.servers": servers()})
    producer.produce("refunds", RECORD, partition=0, on_delivery=lambda *a: delivered.append(a))
    producer.flush()
    [(error, message)] = delivered
    assert (error, message.topic()) == (None, "refunds")


@handed_off("kafka.produce")
def kafka_python_send():
    from kafka import KafkaProducer

    producer = KafkaProducer(bootstrap_servers=servers(), api_version=(2, 1))
    assert producer.send("refunds", RECORD, partition=0).get(timeout=20).topic == "refunds"
    producer.close()


@handed_off("kafka.produce")
async def aiokafka_send():
    from aiokafka import AIOKafkaProducer

    async with AIOKafkaProducer(bootstrap_servers=servers()) as producer:
        assert (await producer.send_and_wait("refunds", RECORD, partition=0)).topic == "refunds"


@stopped("kafka")
def commit_an_offset():
    from confluent_kafka import TopicPartition

    client = consumer()
    [now] = client.committed([TopicPartition("prices", 0)], timeout=20)
    client.commit(offsets=[TopicPartition("prices", 0, max(now.offset, 0) + 1)], asynchronous=False)


@other
def asks_about_a_missing_topic():
    from confluent_kafka import Producer

    Producer({"bootstrap.servers": servers()}).list_topics("misspelt", timeout=20)


@other
async def aiokafka_asks_about_a_missing_topic():
    from aiokafka import AIOKafkaProducer

    async with AIOKafkaProducer(bootstrap_servers=servers()) as producer:
        await producer.client.add_topic("mistyped")


@reads("42")
def reads_assigned_partitions():
    from confluent_kafka import TopicPartition

    client = consumer(**{"fetch.wait.max.ms": 10})
    client.assign([TopicPartition("prices", 0, 0)])
    value = client.poll(20).value()
    client.close()  # which would commit
    return value.decode()


@other
async def partitions_and_headers():
    """Each client is given them by name, and then by position."""
    from aiokafka import AIOKafkaProducer
    from confluent_kafka import Producer
    from kafka import KafkaProducer

    def headers():
        changing = ("traceparent", "x-datadog-trace-id", "request-id", "authorization")
        return [("kind", b"refund"), *((name, uuid.uuid4().hex.encode()) for name in changing)]

    native = Producer({"bootstrap.servers": servers()})
    native.produce("refunds", RECORD, partition=0, headers=dict(headers()))
    native.produce("refunds", RECORD, None, 0, headers=headers())
    native.flush()
    plain = KafkaProducer(bootstrap_servers=servers(), api_version=(2, 1))
    plain.send("refunds", RECORD, partition=0, headers=headers())
    plain.send("refunds", RECORD, None, headers(), 0)
    plain.close()
    async with AIOKafkaProducer(bootstrap_servers=servers()) as later:
        await later.send("refunds", RECORD, partition=0, headers=headers())
        await later.send_and_wait("refunds", RECORD, None, 0, None, headers())
