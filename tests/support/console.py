"""Using the console: with an HTTP client as a browser with no JavaScript would, or in Playwright's page."""

import html
import re
from contextlib import contextmanager

from starlette.testclient import TestClient

from planward.blobs.stores import Folder
from planward.service import Service
from planward.settings import load_config
from planward.web.app import create_app
from planward.web.authentication import Authenticator
from planward.web.permissions import GuardedService
from support.web import TOKENS

CARD = "4242424242424242"


def csrf_of(response):
    return values(response, "csrf")[0]


def words(response, status=None):
    """What a person reads. With a `status`, which it must have, only in the main part of the page."""
    assert status in (None, response.status_code), response.text
    text = response.text.partition("<main")[2] if status else response.text
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", text)).split())


def values(response, name):
    return [html.unescape(value) for value in re.findall(rf'name="{name}" value="([^"]*)"', response.text)]


def listed(response):
    return [html.unescape(name) for name in re.findall(r'<th scope="row">\s*<a [^>]*>([^<]*)', response.text)]


def sign_in(client, name):
    form = {"csrf": csrf_of(client.get("/sign-in")), "token": TOKENS[name]}
    assert client.post("/sign-in", data=form, follow_redirects=False).status_code == 303
    return client


def post(client, path, **fields):
    return client.post(path, data={"csrf": csrf_of(client.get("/")), **fields})


def enter(page, server, name, path="/"):
    page.context.clear_cookies()
    page.goto(server.url + path)
    page.get_by_label("Token").fill(TOKENS[name])
    page.keyboard.press("Enter")
    page.get_by_role("button", name="Sign out").wait_for()


@contextmanager
def console_of(site, **options):
    """Gives a maker of clients, for a console in this process that has the site's present configuration."""
    configuration = load_config(site.folder / "planward.yaml", secrets=False)
    with Service(site.redis.url) as service:
        service.blobs = Folder(site.folder / "blobs")
        auth = Authenticator(configuration)
        app = create_app(GuardedService(service, configuration), auth, **options)

        def client(name=None, **options):
            made = TestClient(app, follow_redirects=False, **options)
            return sign_in(made, name) if name else made

        client.app, client.service, client.made_token = app, service, auth.generated_token
        yield client
