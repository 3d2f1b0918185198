"""The console and the API under the path of `public_url`, behind a proxy that strips it and one that does not."""

import re
from contextlib import contextmanager
from html.parser import HTMLParser
from urllib.parse import parse_qs, urljoin, urlsplit

import pytest
from starlette.testclient import TestClient

from planward.settings import load_config
from planward.web.app import create_app
from planward.web.authentication import Authenticator
from planward.web.permissions import GuardedService
from planward.web.prefix import prefix_in
from support.console import csrf_of, words
from support.deployment import send
from support.web import TOKENS, bearer

PREFIX = "/apps/planward"


@contextmanager
def behind_proxy(api, strips, prefix=PREFIX):
    configuration = load_config(api.site.folder / "planward.yaml", secrets=False)
    service = GuardedService(api.service, configuration)
    service.public_url = f"https://testserver{prefix}"
    app = create_app(service, Authenticator(configuration))

    async def proxy(scope, receive, send):
        assert f"{scope['path']}/".startswith(f"{prefix}/"), f"{scope['path']} leaves the prefix"
        if strips:
            scope["raw_path"] = scope["raw_path"].removeprefix(prefix.encode()) or b"/"
        await app(scope, receive, send)

    yield TestClient(proxy, base_url="https://testserver")


class Links(HTMLParser):
    """Any attribute that looks like an address counts, so that a new kind of link cannot slip by."""

    def __init__(self, page):
        super().__init__()
        self.base, self.all, self.to_follow = str(page.url), [], []
        self.feed(page.text)

    def handle_starttag(self, tag, attributes):
        for name, value in attributes:
            is_link = name in ("href", "src", "action", "formaction")
            if is_link or (name not in ("value", "data-key") and (value or "").startswith("/")):
                self.all.append(url := urljoin(self.base, value))
                if is_link and ("method", "post") not in attributes and name != "formaction":
                    self.to_follow.append(url.partition("#")[0])


def kind_of(url):
    """Pages that differ only in an id, or in the values of their filters, are of one kind."""
    parts = urlsplit(url)
    return re.sub(r"/(plans|cases|steps)/[^/]+", r"/\1/*", parts.path), *sorted(parse_qs(parts.query))


def signed_in(browser, path):
    asked = browser.get(path)
    then = re.search(r'name="next" value="([^"]*)"', asked.text)[1]
    form = {"csrf": csrf_of(asked), "token": TOKENS["otto"], "next": then}
    return browser.post(asked.url.path, data=form)


@pytest.mark.parametrize("strips", [True, False])
def test_no_link_form_or_redirect_leaves_the_prefix(api, empty_inbox, strips):
    text = 'see href="/plans"'
    done = api.submit("billing", send(api.unique("ref")), until_it_is="success")
    waiting = api.submit("billing", send(api.unique("ref"), "bank.send_keyed"), until_it_is="escalated", goal=text)
    with behind_proxy(api, strips) as browser:
        page = signed_in(browser, f"{PREFIX}/plans/{waiting}")
        assert page.url.path == f"{PREFIX}/plans/{waiting}" and text in words(page)
        assert [(cookie.path, cookie.name[:9]) for cookie in browser.cookies.jar] == [(PREFIX, "__Secure-")]

        seen, queue = set(), [f"{PREFIX}/plans/{done}", PREFIX, f"{PREFIX}/tools/"]
        while queue:
            page = browser.get(url := queue.pop(0))
            assert page.status_code == 200, url
            if "css" in page.headers["content-type"] or "javascript" in page.headers["content-type"]:
                assert not re.search(r"""(url\(|fetch\(|=== )["'`]?/\w""", page.text), url
                continue
            links = Links(page)
            assert [link for link in links.all if not re.match(f"https://testserver{PREFIX}[/#]", link)] == [], url
            for link in links.to_follow:
                if kind_of(link) not in seen:
                    seen.add(kind_of(link))
                    queue.append(link)
        reached = {path.removeprefix(PREFIX) for path, *_ in seen}
        assert {"/cases/*", "/plans/*/steps/*", "/schedules", "/static/console.js"} <= reached

        lost = browser.get(f"{PREFIX}/nothing")
        assert lost.status_code == 404 and all(PREFIX in link for link in Links(lost).all)
        left = browser.post(f"{PREFIX}/sign-out", data={"csrf": csrf_of(lost)})
        assert "You are signed out" in words(left) and all(PREFIX in link for link in Links(left).all)


@pytest.mark.parametrize("strips", [True, False])
def test_the_api_its_document_callbacks_and_mcp_are_under_the_prefix(api, strips):
    with behind_proxy(api, strips) as http:
        http.headers.update(bearer("billing"))
        made = http.post(
            f"{PREFIX}/v1/plans", json={"plan_id": api.unique("a/b"), "steps": [{"sleep": "1ms", "id": "a"}]}
        )
        assert http.get(made.headers["location"]).json()["plan_id"] == made.json()["plan_id"]
        assert http.get(f"{PREFIX}/openapi.json").json()["servers"] == [{"url": PREFIX}]
        assert http.post(f"{PREFIX}/callbacks/unknown").json()["detail"] == "There is no such callback."
        assert http.get(f"{PREFIX}/mcp").headers["allow"] == "POST"


def test_a_prefix_that_is_also_a_page_is_left_for_the_proxy_to_strip(api):
    with behind_proxy(api, strips=True, prefix="/tools") as browser:
        assert "<title>Tools" in signed_in(browser, "/tools/tools").text


def test_the_prefix_is_safe_in_a_page_and_a_cookie():
    urls = [None, "https://a.test", "https://a.test//b/", 'https://a.test/é";', "$${env.URL}/a"]
    assert list(map(prefix_in, urls)) == ["", "", "/b", "/%C3%A9%22%3B", ""]
