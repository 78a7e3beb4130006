"""The Redis commands that change nothing. A test holds the list to a real server's flags."""

from collections.abc import Sequence

# Those that the server flags `readonly`, and the same of the usual modules.
READS = frozenset(
    """
    bitcount bitfield_ro bitpos dbsize dump eval_ro evalsha_ro exists expiretime fcall_ro geodist
    geohash geopos georadius_ro georadiusbymember_ro geosearch get getbit getrange hexists
    hexpiretime hget hgetall hkeys hlen hmget hpexpiretime hpttl hrandfield hscan hstrlen httl
    hvals keys lcs lindex llen lolwut lpos lrange mget object pexpiretime pfcount pttl randomkey
    scan scard sdiff sinter sintercard sismember smembers smismember sort_ro srandmember sscan
    strlen substr sunion touch ttl type xinfo xlen xpending xrange xread xrevrange zcard zcount
    zdiff zinter zintercard zlexcount zmscore zrandmember zrange zrangebylex zrangebyscore zrank
    zrevrange zrevrangebylex zrevrangebyscore zrevrank zscan zscore zunion
    vcard vdim vemb vgetattr vinfo vismember vlinks vrandmember vrange vsim
    json.get json.mget json.type json.strlen json.arrlen json.arrindex json.objkeys json.objlen
    json.resp ft.search ft.aggregate ft.hybrid ft.cursor ft.info ft._list ft.explain ft.profile
    ft.spellcheck ft.sugget ft.suglen ft.tagvals ft.dictdump ft.syndump graph.ro_query
    ts.get ts.mget ts.range ts.revrange ts.mrange ts.mrevrange ts.info ts.queryindex
    bf.exists bf.mexists bf.info bf.card cf.exists cf.mexists cf.count cf.info cms.query cms.info
    topk.query topk.list topk.count topk.info
    """.split()  # noqa: SIM905
)
# These concern only the connection, or describe the server.
_HARMLESS = frozenset(
    """
    auth hello ping echo select quit reset readonly readwrite asking multi exec discard watch
    clusterscan unwatch wait info time role lastsave command pubsub subscribe psubscribe ssubscribe
    unsubscribe punsubscribe sunsubscribe
    """.split()  # noqa: SIM905
)
_HARMLESS_SUBCOMMANDS = {
    "acl": "whoami",
    "client": "setname setinfo getname id info list tracking trackinginfo caching getredir "
    "no-touch capa maint_notifications",
    "cluster": "slots shards nodes info keyslot myid countkeysinslot getkeysinslot",
    "config": "get",
    "function": "list stats dump",
    "memory": "usage stats doctor",
    "module": "list",
    "script": "load exists",  # the script cache is no data
    "sentinel": "masters master slaves replicas sentinels get-master-addr-by-name",
    "slowlog": "get len",
}
_WRITING_OPTIONS = {
    "sort": {b"store"},
    "georadius": {b"store", b"storedist"},
    "georadiusbymember": {b"store", b"storedist"},
    "bitfield": {b"set", b"incrby"},
    "getex": {b"ex", b"px", b"exat", b"pxat", b"persist"},
}
SCRIPTS = frozenset({"eval", "evalsha", "fcall"})  # each has a twin that the server keeps read-only
# What a client of one private database could do to the others on its server.
SERVER_WIDE = frozenset(
    """
    flushall swapdb move copy migrate publish spublish config client function script acl module
    shutdown replicaof slaveof failover debug cluster
    """.split()  # noqa: SIM905
)


def is_harmless(name: str, arguments: Sequence[bytes]) -> bool:
    if name in READS or name in _HARMLESS:
        return True
    if name in _WRITING_OPTIONS:
        return _WRITING_OPTIONS[name].isdisjoint(word.lower() for word in arguments[1:])
    subcommand = arguments[0].decode("latin-1").lower() if arguments else ""
    return subcommand in _HARMLESS_SUBCOMMANDS.get(name, "").split()
