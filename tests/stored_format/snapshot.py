"""Copy a database to JSON and back with plain commands. DUMP's format differs between servers."""


def _text(value):
    """Latin-1 gives each byte a character of its own."""
    if isinstance(value, bytes):
        return value.decode("latin-1")
    if isinstance(value, list | tuple):
        return [_text(item) for item in value]
    return value


def _flat(mapping):
    return [part for pair in sorted(mapping.items()) for part in pair]


def _stream(client, key):
    entries = client.xrange(key)
    for entry, fields in entries:
        yield "XADD", key, entry, *(part for pair in fields.items() for part in pair)
    last = client.xinfo_stream(key)["last-generated-id"]
    if not entries:
        yield "XADD", key, "MAXLEN", 0, last, "", ""
    yield "XSETID", key, last
    for group in client.xinfo_groups(key):
        name = group["name"]
        yield "XGROUP", "CREATE", key, name, group["last-delivered-id"]
        for claim in client.xpending_range(key, name, "-", "+", 10_000):
            count = ("RETRYCOUNT", claim["times_delivered"])
            yield "XCLAIM", key, name, claim["consumer"], 0, claim["message_id"], *count, "FORCE"


def _commands(client, key):
    match client.type(key):
        case b"hash":
            yield "HSET", key, *_flat(client.hgetall(key))
        case b"list":
            yield "RPUSH", key, *client.lrange(key, 0, -1)
        case b"set":
            yield "SADD", key, *sorted(client.smembers(key))
        case b"zset":
            scored = client.zrange(key, 0, -1, withscores=True)
            yield "ZADD", key, *(part for member, score in scored for part in (score, member))
        case b"stream":
            yield from _stream(client, key)
        case other:
            raise AssertionError(f"{key} is a {other}")


def dump(client):
    """The commands that would write the database again."""
    return [_text(command) for key in sorted(client.keys()) for command in _commands(client, key)]


def restore(client, commands):
    for command, *words in commands:
        client.execute_command(
            command, *(word.encode("latin-1") if isinstance(word, str) else word for word in words)
        )
