"""A scripted OpenID Connect provider on loopback. It signs in whoever `claims` describes, with no page."""

import base64
import hashlib
import json
import secrets
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

from joserfc import jwt
from joserfc.jwk import ECKey

SECRET = "the-clients-secret-for-tests"


class IdentityProvider(ThreadingHTTPServer):
    """`replies` replaces a path's reply: with a status and a body, or with an event to hang on."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.key = self.signing_key = new_key()
        self.claims, self.userinfo, self.replies, self.codes = {}, {}, {}, {}
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()

    def setting(self, **changes):
        roles = {"finance": ["reviewer"], "staff": "auditor"}
        return {"issuer": self.url, "client_id": "planward", "client_secret": SECRET, "roles": roles} | changes

    def authorize(self, url):
        """Where it sends the browser back to."""
        asked = dict(parse_qsl(urlsplit(url).query))
        assert url.startswith(f"{self.url}/authorize?") and asked["code_challenge_method"] == "S256"
        self.codes[code := secrets.token_hex()] = asked
        return f"{asked['redirect_uri']}?{urlencode({'code': code, 'state': asked['state']})}"

    def reply(self, path, form, authorization):
        if path == "/token":
            return self._token(form, authorization)
        endpoints = {"authorization_endpoint": "authorize", "token_endpoint": "token", "jwks_uri": "keys"}
        metadata = {name: f"{self.url}/{end}" for name, end in (endpoints | {"userinfo_endpoint": "me"}).items()}
        metadata |= {"issuer": self.url, "id_token_signing_alg_values_supported": ["ES256"]}
        me = {"sub": self.claims.get("sub")} | self.userinfo
        return 200, {"/keys": {"keys": [self.key.as_dict(private=False)]}, "/me": me}.get(path, metadata)

    def _token(self, form, authorization):
        if base64.b64decode(authorization.split()[1]).decode() != f"planward:{SECRET}":
            return 401, {"error": "invalid_client"}
        asked = self.codes.pop(form["code"], {})
        challenge = base64.urlsafe_b64encode(hashlib.sha256(form["code_verifier"].encode()).digest()).rstrip(b"=")
        if (asked.get("code_challenge"), asked.get("redirect_uri")) != (challenge.decode(), form["redirect_uri"]):
            return 400, {"error": "invalid_grant"}
        now = int(time.time())
        claims = {"iss": self.url, "aud": "planward", "iat": now, "exp": now + 60, "nonce": asked["nonce"]}
        id_token = jwt.encode({"alg": "ES256", "kid": "one"}, claims | self.claims, self.signing_key)
        return 200, {"access_token": "access", "token_type": "Bearer", "id_token": id_token}


def new_key():
    return ECKey.generate_key(parameters={"kid": "one"})


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        form = dict(parse_qsl(self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()))
        reply = self.server.replies.get(self.path) or self.server.reply(self.path, form, self.headers["Authorization"])
        if isinstance(reply, threading.Event):
            reply.wait(30)
            return
        self.send_response_only(reply[0])
        self.end_headers()
        self.wfile.write((reply[1] if isinstance(reply[1], str) else json.dumps(reply[1])).encode())

    do_POST = do_GET
