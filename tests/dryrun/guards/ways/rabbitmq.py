import contextlib

from tests.dryrun.guards.ways import HOST, handed_off, other, port, reads, stopped
from tests.dryrun.guards.ways.redis import celery_task

write = stopped("amqp")


def url():
    return f"amqp://guest:guest@{HOST}:{port('rabbitmq')}/"


@contextlib.contextmanager
def channel():
    import pika

    with pika.BlockingConnection(pika.URLParameters(url())) as connection:
        yield connection.channel()


@handed_off("amqp.publish")
def pika_publish():
    with channel() as opened:
        opened.confirm_delivery()
        opened.queue_declare("refunds", durable=True)
        opened.basic_publish("", "refunds", b'{"order": 7}')


@handed_off("amqp.publish")
async def aio_pika_publish():
    import aio_pika

    async with await aio_pika.connect_robust(url()) as connection:
        opened = await connection.channel()
        await opened.declare_queue("refunds", durable=True)
        await opened.default_exchange.publish(aio_pika.Message(b'{"order": 7}'), "refunds")


@handed_off("kombu.publish")
def kombu_publish():
    import kombu

    with kombu.Connection(url()) as connection:
        connection.Producer().publish({"order": 7}, routing_key="refunds")


@handed_off("shop.refund")
def celery_apply_async():
    return celery_task(url()).apply_async([7], queue="refunds").id


@write
def pika_take():
    with channel() as opened:
        opened.basic_get("waiting", auto_ack=True)


@write
def kombu_take():
    import kombu

    with kombu.Connection(url()) as connection:
        connection.default_channel.basic_get("waiting", no_ack=True)


@reads(True)
def declares_and_counts():
    with channel() as opened:
        private = opened.queue_declare("", exclusive=True).method.queue
        opened.queue_bind(private, "amq.topic", "#")
        opened.basic_get(private)
        opened.queue_bind("waiting", "amq.direct", "waiting")
        return opened.queue_declare("waiting", durable=True).method.message_count > 0


@other
def new_queue():
    with channel() as opened:
        opened.queue_declare("new", durable=True)
