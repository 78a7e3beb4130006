import datetime
import uuid

import dryrun
from tests.dryrun.guards.ways import HOST, handed_off, other, port, reads, stopped

write = stopped("redis")
INCREMENT = "return redis.call('incr', KEYS[1])"


def client(database=0):
    import redis

    return redis.Redis(HOST, port("redis"), database, decode_responses=True)


def refund(order: int, amount: int = 5) -> str:
    return "refunded"


def celery_task(broker, backend=None):
    import celery

    app = celery.Celery("shop", broker=broker, backend=backend)
    return app.task(name="shop.refund")(dryrun.write(refund))


def queue(database=0):
    import redis
    import rq

    return rq.Queue(connection=redis.Redis(HOST, port("redis"), database))


@write
def set_key():
    client().set(uuid.uuid4().hex, 1)


@write
def pipeline():
    client().pipeline().get("price").incr("refunds").execute()


@write
def script():
    client().register_script(INCREMENT)(["refunds"])


@write
def script_in_a_transaction():
    client().pipeline().eval(INCREMENT, 1, "refunds").get("price").execute()


@write
def publish():
    client().publish("jobs", "go")


@write
def script_that_publishes():
    client().eval("return redis.call('publish', 'jobs', 'go')", 0)


@write
def sort_and_store():
    client().sort("list", store=uuid.uuid4().hex)


@write
def read_as_a_group():
    client().xreadgroup("workers", "me", {"stream": ">"}, count=1)


@write
def lock():
    client().lock(uuid.uuid4().hex).acquire()


@write
async def asyncio_client():
    import redis.asyncio

    async with redis.asyncio.Redis(host=HOST, port=port("redis")) as connection:
        await connection.eval(INCREMENT, 1, "refunds")


@write
def valkey_client():
    import valkey

    valkey.Valkey(HOST, port("redis")).incr("refunds")


@handed_off(f"{__name__}.refund")
def rq_enqueue():
    job = queue().enqueue(refund, 7)
    return [job.id, job.get_status()]


@handed_off(f"{__name__}.refund")
def rq_enqueue_in():
    import datetime

    queue().enqueue_in(datetime.timedelta(hours=1), refund, order=7)


@handed_off(f"{__name__}.refund")
def rq_enqueue_many():
    jobs = queue().enqueue_many([queue().prepare_data(refund, [7])])
    assert len(jobs) == 1


@handed_off("shop.refund")
def celery_delay():
    return celery_task(f"redis://{HOST}:{port('redis')}/0").delay(7).id


@reads(["42", ["42", 1], "42", ["1", "2"], "42", 1, "42"])
async def reads_work():
    import redis.asyncio

    connection = client()
    found = [
        connection.get("price"),
        connection.pipeline().get("price").exists("price").execute(),
        connection.register_script("return redis.call('get', KEYS[1])")(["price"]),
        connection.sort("list"),
        connection.getex("price"),
        len(connection.xread({"stream": 0}, count=1)),
    ]
    async with redis.asyncio.Redis(host=HOST, port=port("redis")) as later:
        return [*found, (await later.get("price")).decode()]


@other
def waits_for_jobs():
    import celery

    url = f"redis://{HOST}:{port('redis')}/0"
    task = celery_task(url, backend=url)
    together = celery.group(task.s(1), task.s(2))().get(timeout=5)
    return [task.delay(7).get(timeout=5), together, (task.s(3) | task.s())().get(timeout=5)]


def _in_days(days):
    return datetime.datetime.now(datetime.UTC) + datetime.timedelta(days=days)


@other
def celery_options():
    import celery

    url = f"redis://{HOST}:{port('redis')}/0"
    task = celery_task(url, backend=url)
    task.delay(1)
    for options in (
        {"eta": _in_days(30)},
        {"eta": _in_days(2)},
        {"eta": datetime.datetime(2040, 1, 1, tzinfo=datetime.UTC)},
        {"queue": "unread"},
        {"expires": 1},
        {"priority": 9},
        {"link_error": task.s(9)},
        {"link": task.s(9)},
        {"link": task.s(9).set(countdown=5)},
    ):
        task.apply_async((1,), **options)
    (task.s(1) | celery.group(task.s(), task.s())).delay()
    celery.chord([task.s(2), task.s(3)])(task.s())
    task.app.conf.task_routes = {"shop.*": {"queue": "routed"}}
    task.app.amqp.flush_routes()
    task.app.amqp.router = task.app.amqp.Router()
    task.delay(1)


@other
def celery_function_router():
    asked = []

    def route(name, args, kwargs, options, task=None):
        asked.append([name, task.name, *args, options.get("priority")])
        return {1: {"queue": "urgent", "priority": 9}, 2: "celery"}.get(args[0])

    task = celery_task(f"redis://{HOST}:{port('redis')}/0")
    task.app.conf.task_routes = (route, {"shop.*": {"queue": "routed"}})
    for order in (1, 2, 3):
        task.delay(order)
    task.apply_async((1,), queue="chosen", priority=2, headers={"tenant": "acme"})
    return asked


@other
def rq_options():
    import rq

    usual = rq.Queue(connection=client())
    usual.enqueue("shop.close", 1)
    usual.enqueue_at(_in_days(30), "shop.close", 1)
    usual.enqueue_in(datetime.timedelta(hours=1), "shop.close", 1)
    rq.Queue("unread", connection=client()).enqueue("shop.close", 1)
    for options in ({"ttl": 1}, {"job_timeout": 1}, {"at_front": True}, {"retry": rq.Retry(3)}):
        usual.enqueue("shop.close", 1, **options)
    usual.enqueue_many([usual.prepare_data("shop.close", (1,), ttl=2)])


@other
def private_database():
    client(3).set("cached", 1)
    queue(3).enqueue(refund, 7)


@other
def flush_all_from_the_private_database():
    client(3).flushall()
