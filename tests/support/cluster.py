"""A Redis Cluster of three primaries, with a replica for the one that has an installation's slot."""

from urllib.parse import quote

from redis.crc import key_slot

from support.processes import RedisServer, free_port, until

PASSWORD = "data/s3cret@:+%"
SLOT = key_slot(b"{acme}")
_SHARE = 16384 // 3 + 1


class Cluster:
    """A Deployment takes it in place of a RedisServer. Its URL names only `owner`, the slot's first primary."""

    def __init__(self, folder, program=None, certificates=None):
        self.nodes = []
        try:
            self._form(folder, program, certificates)
        except BaseException:
            self.crash()
            raise
        self.url = f"{'rediss' if certificates else 'redis'}+cluster://:{quote(PASSWORD, safe='')}@"
        self.url += f"127.0.0.1:{self.owner.port}?{certificates.query() + '&' if certificates else ''}prefix=acme:"

    def _form(self, folder, program, certificates):
        flags = ("--cluster-enabled", "yes", "--cluster-node-timeout", "2000", "--repl-diskless-sync-delay", "0")
        flags += ("--masterauth", PASSWORD, "--cluster-allow-replica-migration", "no")
        flags += ("--tls-cluster", "yes") if certificates else ()
        for number in range(4):
            bus, options = free_port(), {"program": program, "password": PASSWORD, "certificates": certificates}
            node = RedisServer(folder / f"node-{number}", *flags, "--cluster-port", str(bus), **options)
            self.nodes.append(node)
            tell(node, "SET-CONFIG-EPOCH", number + 1)
            for other in self.nodes[:-1]:
                tell(other, "MEET", "127.0.0.1", node.port, bus)
        *primaries, self.replica = self.nodes
        for number, node in enumerate(primaries):
            tell(node, "ADDSLOTSRANGE", number * _SHARE, min((number + 1) * _SHARE, 16384) - 1)
        self.owner = primaries.pop(SLOT // _SHARE)
        self.others = primaries
        until(lambda: all("cluster_state:ok" in tell(node, "INFO") for node in self.nodes))
        tell(self.replica, "REPLICATE", tell(self.owner, "MYID"))
        until(lambda: self.replica.client.info("replication").get("master_link_status") == "up")
        until(lambda: all(" slave " in tell(node, "NODES").replace(",", " ") for node in self.nodes))

    def begin_migration(self, source, target):
        tell(target, "SETSLOT", SLOT, "IMPORTING", tell(source, "MYID"))
        tell(source, "SETSLOT", SLOT, "MIGRATING", tell(target, "MYID"))

    def move_keys(self, source, target, count):
        """Returns whether there were any."""
        if keys := tell(source, "GETKEYSINSLOT", SLOT, count):
            source.client.migrate("127.0.0.1", target.port, keys, 0, 10_000, auth=PASSWORD)
        return bool(keys)

    def finish_migration(self, source, target):
        while self.move_keys(source, target, 100):
            pass
        for node in (target, source):
            tell(node, "SETSLOT", SLOT, "NODE", tell(target, "MYID"))

    def crash(self):
        for node in self.nodes:
            node.crash()


def tell(node, *words):
    return node.client.execute_command("CLUSTER", *words)
