"""A certificate authority for one test, with a server's certificate for 127.0.0.1 and a client's."""

import subprocess
from urllib.parse import quote, urlencode

from support.processes import required_program


class Certificates:
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()
        self._issue("ca", "keyUsage=keyCertSign")
        signed = ("basicConstraints=CA:FALSE", "-CA", "ca.crt", "-CAkey", "ca.key")
        self._issue("server", *signed, "-addext", "subjectAltName=IP:127.0.0.1")
        self._issue("client", *signed)
        self.flags = ["--tls-ca-cert-file", str(folder / "ca.crt"), "--tls-replication", "yes"]
        self.flags += ["--tls-cert-file", str(folder / "server.crt"), "--tls-key-file", str(folder / "server.key")]

    def query(self, **changes):
        """The options of a URL. None leaves one out."""
        files = {"ssl_ca_certs": "ca.crt", "ssl_certfile": "client.crt", "ssl_keyfile": "client.key"}
        options = {option: self.folder / name for option, name in files.items()} | changes
        return urlencode({option: value for option, value in options.items() if value}, quote_via=quote)

    def _issue(self, name, *extension):
        command = [required_program("openssl"), "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
        command += ["-nodes", "-subj", f"/CN={name}", "-keyout", f"{name}.key", "-out", f"{name}.crt"]
        subprocess.run([*command, "-addext", *extension], cwd=self.folder, check=True, capture_output=True)
