import functools
import uuid

from tests.dryrun.guards.ways import HOST, port, reads, stopped

write = stopped("mongodb")


@functools.cache
def shop(**options):
    import pymongo

    return pymongo.MongoClient(HOST, port("mongo"), **options).shop


@write
def insert_one():
    shop().refunds.insert_one({"amount": 5})


@write
def compressed_bulk_write():
    shop(compressors="zlib").refunds.insert_many([{"amount": 5}, {"amount": 6}])


@write
def unacknowledged():
    shop(w=0).refunds.insert_many([{"amount": 5}], ordered=False)


@write
def find_and_modify():
    shop().refunds.find_one_and_update({"_id": uuid.uuid4().hex}, {"$set": {"a": 1}}, upsert=True)


@write
def aggregate_into_a_collection():
    shop().prices.aggregate([{"$out": uuid.uuid4().hex}])


@write
def new_index():
    shop().prices.create_index(uuid.uuid4().hex)


@write
async def async_client():
    import pymongo

    async with pymongo.AsyncMongoClient(HOST, port("mongo")) as client:
        await client.shop.refunds.insert_many([{"amount": 5}])


@reads(["price_1", 42, 42, 1, 42, "price_1"])
async def reads_work():
    import pymongo

    prices = shop(compressors="zlib").prices
    found = [
        prices.create_index("price"),
        prices.find_one()["price"],
        next(prices.aggregate([{"$match": {}}]))["price"],
        prices.count_documents({}),
    ]
    async with pymongo.AsyncMongoClient(HOST, port("mongo")) as client:
        prices = client.shop.prices
        return [*found, (await prices.find_one())["price"], await prices.create_index("price")]
