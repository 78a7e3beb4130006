"""One agent's keys in Redis, as JSON that any server version can load."""

READ = {
    "string": lambda client, key: [client.get(key)],
    "hash": lambda client, key: [part for pair in client.hgetall(key).items() for part in pair],
    "list": lambda client, key: client.lrange(key, 0, -1),
    "set": lambda client, key: sorted(client.smembers(key)),
    "zset": lambda client, key: [
        part
        for member, score in client.zrange(key, 0, -1, withscores=True)
        for part in (repr(score).encode(), member)
    ],
}
WRITE = {"string": "SET", "hash": "HSET", "list": "RPUSH", "set": "SADD", "zset": "ZADD"}


def dump(client, name):
    """The commands that make the keys again, with bytes as Latin-1 text."""
    for key in sorted(client.scan_iter(f"shadowlane:{{{name}}}:*")):
        kind = client.type(key).decode()
        if kind == "stream":
            rows = [
                [b"XADD", key, id, *(part for pair in fields.items() for part in pair)]
                for id, fields in client.xrange(key)
            ]
        else:
            rows = [[WRITE[kind].encode(), key, *READ[kind](client, key)]] if kind in READ else []
        yield from ([part.decode("latin-1") for part in row] for row in rows)


def restore(client, commands):
    for command in commands:
        client.execute_command(*(part.encode("latin-1") for part in command))
