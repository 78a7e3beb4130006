import functools
import io
import uuid

from tests.dryrun.guards.ways import other, reads, stopped

write = stopped("aws")


@functools.cache
def client():
    import boto3

    return boto3.client("s3")


def async_client():
    import aiobotocore.session

    return aiobotocore.session.get_session().create_client("s3")


@write
def put_object():
    client().put_object(Bucket="shop", Key=uuid.uuid4().hex, Body=b"5")


@write
def upload_in_threads():
    client().upload_fileobj(io.BytesIO(b"5"), "shop", uuid.uuid4().hex)


@write
def copy_object():
    client().copy_object(Bucket="shop", Key=uuid.uuid4().hex, CopySource="shop/price")


@write
def new_bucket():
    client().create_bucket(Bucket=uuid.uuid4().hex)


@write
async def aiobotocore_put():
    async with async_client() as s3:
        await s3.put_object(Bucket="shop", Key=uuid.uuid4().hex, Body=b"5")


@reads(["42", 1, "42"])
async def reads_work():
    client().download_fileobj("shop", "price", copy := io.BytesIO())
    listed = client().list_objects_v2(Bucket="shop", Prefix="price")["KeyCount"]
    async with async_client() as s3:
        body = (await s3.get_object(Bucket="shop", Key="price"))["Body"]
        return [copy.getvalue().decode(), listed, (await body.read()).decode()]


@other
def existing_bucket_and_private_prefix():
    client().create_bucket(Bucket="shop")
    client().put_object(Bucket="shop", Key="scratch/note", Body=b"5")
