"""A primary, two replicas and three Sentinels, with a password for each kind."""

from urllib.parse import quote

from support.processes import RedisServer, until

SERVICE = "plans"
PASSWORD, SENTINEL_PASSWORD = "data/s3cret@:+%", "watch&s3cret=#+"


class _Sentinel(RedisServer):
    def __init__(self, folder, primary, certificates):
        self._primary = primary
        super().__init__(folder, password=SENTINEL_PASSWORD, certificates=certificates)

    def _role(self):
        settings = {"monitor": f"127.0.0.1 {self._primary.port} 2", "auth-pass": f'"{PASSWORD}"'}
        settings |= {"down-after-milliseconds": 2000, "failover-timeout": 5000}
        config = self.folder / "sentinel.conf"
        config.write_text("".join(f"sentinel {name} {SERVICE} {value}\n" for name, value in settings.items()))
        return [str(config), "--sentinel"]


class Sentinels:
    """A Deployment takes it in place of a RedisServer."""

    def __init__(self, folder, *flags, certificates=None):
        self.servers, self.sentinels = [], []
        flags += ("--masterauth", PASSWORD, "--repl-diskless-sync-delay", "0")
        try:
            for name in ("a", "b", "c"):
                follow = ("--replicaof", "127.0.0.1", str(self.servers[0].port)) if self.servers else ()
                server = RedisServer(folder / name, *flags, *follow, password=PASSWORD, certificates=certificates)
                self.servers.append(server)
            until(lambda: len(self.replicas_of(self.servers[0])) == 2)
            for name in ("x", "y", "z"):
                self.sentinels.append(_Sentinel(folder / name, self.servers[0], certificates))
            until(lambda: all(map(_knows_everyone, self.sentinels)))
        except BaseException:
            self.crash()
            raise
        hosts = ",".join(f"127.0.0.1:{sentinel.port}" for sentinel in self.sentinels)
        self.url = f"{'rediss' if certificates else 'redis'}+sentinel://:{quote(PASSWORD, safe='')}@{hosts}/{SERVICE}/1"
        self.url += f"?sentinel_password={quote(SENTINEL_PASSWORD, safe='')}"
        self.url += f"&{certificates.query()}" if certificates else ""

    def primary(self):
        _, port = self.sentinels[-1].client.sentinel_get_master_addr_by_name(SERVICE, return_responses=True)
        return next(server for server in self.servers if server.port == port)

    def replicas_of(self, server):
        facts = server.client.info("replication").values()
        ports = [fact["port"] for fact in facts if isinstance(fact, dict) and fact["state"] == "online"]
        return [replica for replica in self.servers if replica.port in ports]

    def crash(self):
        for server in self.sentinels + self.servers:
            server.crash()


def _knows_everyone(sentinel):
    primary = sentinel.client.sentinel_masters()[SERVICE]
    replicas = [replica["master-link-status"] for replica in sentinel.client.sentinel_slaves(SERVICE)]
    return primary["num-other-sentinels"] == 2 and replicas == ["ok", "ok"]
