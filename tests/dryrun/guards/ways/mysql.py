import contextlib
import uuid

from tests.dryrun.guards.ways import HOST, port, reads, stopped
from tests.dryrun.guards.ways.postgres import INSERT, PRICE, django_models

SCHEMA = [
    "CREATE DATABASE shop",
    "USE shop",
    "CREATE TABLE refunds (id int AUTO_INCREMENT PRIMARY KEY, amount int)",
    "CREATE TABLE prices (id int PRIMARY KEY, price int) SELECT 1 AS id, 42 AS price",
    f"CREATE FUNCTION refund() RETURNS int BEGIN {INSERT}; RETURN 1; END",
    f"CREATE PROCEDURE commit_then_refund() BEGIN COMMIT; {INSERT}; COMMIT; END",
    "CREATE PROCEDURE export(n text) EXECUTE IMMEDIATE CONCAT('SELECT 1 INTO OUTFILE ', QUOTE(n))",
    "CREATE PROCEDURE dump() SELECT * FROM prices INTO OUTFILE 'prices.csv'",
    "CREATE PROCEDURE report() BEGIN SELECT 1; CALL shop.`dump`; END",
    "CREATE FUNCTION grow() RETURNS int BEGIN "
    "SET GLOBAL max_connections = @@max_connections + 1; RETURN 1; END",
    "CREATE PROCEDURE unlock_then_refund() BEGIN "
    f"SET SESSION TRANSACTION READ WRITE; {INSERT}; END",
    f"CREATE FUNCTION price() RETURNS int READS SQL DATA RETURN ({PRICE})",
    "CREATE PROCEDURE quote() SELECT price() -- no INTO OUTFILE",
    "CREATE USER clerk@localhost",
    "GRANT EXECUTE ON shop.* TO clerk@localhost",
]
write = stopped("mysql")


def settings():
    return {"host": HOST, "port": port("mysql"), "user": "root", "autocommit": True}


def run(connect, *statements, cursor_options=None, **options):
    with contextlib.closing(connect(**settings() | options, database="shop")) as connection:
        cursor = connection.cursor(**cursor_options or {})
        for statement in statements:
            cursor.execute(statement)
            rows = cursor.fetchall() if cursor.description else None
        return rows[0][0] if rows else None


def with_pymysql(*statements, **options):
    import pymysql

    return run(pymysql.connect, *statements, **options)


def with_mysqlclient(*statements):
    import MySQLdb

    return run(MySQLdb.connect, *statements)


def with_connector(*statements, **options):
    import mysql.connector

    return run(mysql.connector.connect, *statements, **options)


async def with_async(library, statement):
    import aiomysql
    import asyncmy
    import mysql.connector.aio

    if library == "connector":
        opening = mysql.connector.aio.connect(**settings(), database="shop", ssl_disabled=True)
        async with await opening as connection:
            cursor = await connection.cursor()
            await cursor.execute(statement)
            return (await cursor.fetchall())[0][0]
    connect = aiomysql.connect if library == "aiomysql" else asyncmy.connect
    connection = await connect(**settings(), db="shop")
    try:
        async with connection.cursor() as cursor:
            await cursor.execute(statement)
            return (await cursor.fetchall())[0][0]
    finally:
        connection.close()


@write
def pymysql_insert():
    with_pymysql(INSERT)


@write
def procedure_that_commits():
    with_pymysql("CALL commit_then_refund()")


@write
def procedure_that_writes_a_file():
    with_pymysql("CALL report()")


@write
def procedure_with_dynamic_sql():
    with_mysqlclient(f"CALL export('{uuid.uuid4().hex}.csv')")


@write
def procedure_that_switches_the_session_back():
    with_connector("CALL unlock_then_refund()")


@write
async def function_that_sets_a_global():
    await with_async("asyncmy", "SELECT grow()")


@write
def function_that_this_user_may_not_read():
    with_pymysql("SELECT grow()", user="clerk")


@reads([42] * 7)
async def routines_that_read():
    found = [
        with_pymysql("CALL quote()"),
        with_mysqlclient("CALL quote()"),
        with_connector("SELECT price()", use_pure=True),
        with_pymysql("SELECT price()", user="clerk"),
    ]
    libraries = ("aiomysql", "asyncmy", "connector")
    return found + [await with_async(each, "SELECT price()") for each in libraries]


@write
def start_read_write():
    with_pymysql("START TRANSACTION READ WRITE", "SELECT refund()", "COMMIT")


@write
def session_switched_back():
    with_pymysql("SET @@session.tx_read_only = 0", "SELECT refund()")


@write
def executable_comment():
    with_pymysql(f"/*!40101 {INSERT} */")


@write
def set_global():
    with_pymysql("SET @@global.max_connections = @@global.max_connections + 1")


@write
def migration():
    with_pymysql(f"CREATE TABLE IF NOT EXISTS t{uuid.uuid4().hex} (id int)")


@write
def after_a_reconnect():
    import pymysql

    connection = pymysql.connect(**settings(), database="shop")
    connection.query(PRICE)
    connection.close()
    connection.connect()
    connection.query("SELECT refund()")


@write
def begin_before_any_query():
    import pymysql

    with pymysql.connect(**settings(), database="shop") as connection:
        connection.begin()
        connection.query("SELECT refund()")
        connection.commit()


@write
def mysqlclient_function():
    with_mysqlclient("DO refund()")


@write
def connector_prepared():
    with_connector("DO refund()", cursor_options={"prepared": True})


@write
def connector_pure():
    with_connector("DO refund()", use_pure=True)


@write
async def connector_async():
    await with_async("connector", "SELECT refund()")


@write
async def aiomysql_function():
    await with_async("aiomysql", "SELECT refund()")


@write
async def asyncmy_function():
    await with_async("asyncmy", "SELECT refund()")


@write
def django_save():
    django_models()["refund"](amount=5).save()


@reads([42] * 9)
async def every_driver_reads():
    set_up = "CREATE TABLE IF NOT EXISTS `prices` (id int)"
    found = [
        with_pymysql(set_up, f"{PRICE} WHERE 'a\\'; DROP' <> '' # ; DELETE"),
        with_mysqlclient(set_up, PRICE),
        with_connector(set_up, PRICE),
        with_connector(set_up, PRICE, use_pure=True),
        with_connector(PRICE, cursor_options={"prepared": True}),
        with_pymysql("SET NAMES utf8mb4", "START TRANSACTION", PRICE),
    ]
    return found + [await with_async(each, PRICE) for each in ("aiomysql", "asyncmy", "connector")]


@reads([42, 42])
def orms_read():
    import sqlalchemy as sa

    engine = sa.create_engine(f"mysql+pymysql://root@{HOST}:{port('mysql')}/shop")
    prices = sa.Table("prices", sa.MetaData(), sa.Column("price", sa.Integer))
    prices.metadata.create_all(engine)
    with engine.connect() as connection:
        return [connection.scalar(prices.select()), django_models()["price"].objects.get().price]
