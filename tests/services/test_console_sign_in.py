"""Single sign-on in Chromium, with a real Gitea as the provider and the console behind a proxy, under a path."""

import re

from playwright.sync_api import expect

from support.browser import page as page
from support.deployment import send
from support.gitea import running_gitea
from support.reverse_proxy import ReverseProxy
from support.web import PRINCIPALS, TOKENS, Server, client_of

PASSWORD = "a-Password-4-tests"


def add_user(gitea, name):
    account = {"username": name, "email": f"{name}@example.com", "password": PASSWORD, "must_change_password": False}
    return gitea.api("/admin/users", account)["id"]


def sign_in_at_gitea(page, name):
    page.get_by_role("link", name="Continue with").click()
    page.locator("#user_name").fill(name)
    page.locator("#password").fill(PASSWORD)
    page.keyboard.press("Enter")
    page.locator("#authorize-app").click()


def test_a_member_of_a_team_signs_in_and_approves_and_others_are_refused(site, bank, page):
    with running_gitea() as gitea, ReverseProxy(None) as proxy:
        subject, _ = add_user(gitea, "fay"), add_user(gitea, "mal")
        gitea.api("/orgs", {"username": "acme"})
        team = gitea.api("/orgs/acme/teams", {"name": "finance", "permission": "read", "units": ["repo.code"]})
        gitea.api(f"/teams/{team['id']}/members/fay", method="PUT")
        uris = [f"{proxy.url}/sign-in/oidc/callback"]
        app = gitea.api(
            "/user/applications/oauth2", {"name": "Planward", "redirect_uris": uris, "confidential_client": True}
        )
        oidc = {"issuer": gitea.url, "client_id": app["client_id"], "client_secret": "${env.OIDC_SECRET}"}
        rule = {"name": "large", "tool": "bank.send", "then": "require_approval"}
        site.start(
            principals=PRINCIPALS,
            public_url=proxy.url,
            oidc=oidc | {"roles": {"acme:finance": ["reviewer"], "acme": ["auditor"]}},
            rules=[rule | {"approvers": 2, "reviewers": ["oidc:*", "rita"]}],
        )
        site.env["OIDC_SECRET"] = app["client_secret"]  # the worker has started without it
        server = Server(site)
        proxy.upstream = server.url
        with client_of(site, "billing") as billing:
            case = site.case(billing.submit({"plan_id": "refund", "steps": [send("refund")]}))

        page.goto(proxy.url)
        sign_in_at_gitea(page, "mal")
        expect(page.get_by_role("alert")).to_contain_text("You are mal, but may not use Planward")

        page.context.clear_cookies()
        page.goto(link := f"{proxy.url}/cases/{case.escalation_id}")
        sign_in_at_gitea(page, "fay")
        expect(page.locator(".who")).to_contain_text(f"fay oidc:{subject} · auditor, reviewer")
        assert page.url == link
        page.locator("summary", has_text="Approve").click()
        (note := page.locator("#choice-approve").get_by_label("Note")).fill("typed before lunch")
        page.context.clear_cookies(name=re.compile("planward_session"))
        page.get_by_role("button", name="Approve").click()
        page.get_by_role("link", name="Continue with").click()
        expect(note).to_have_value("typed before lunch")
        assert site.case("refund") == case
        page.get_by_role("button", name="Approve").click()
        expect(page.locator("#notice")).to_be_visible()
        page.goto(link)
        expect(page.locator("main")).to_contain_text(f"oidc:{subject}")

        gitea.api("/admin/users/fay/rename", {"new_username": "cfo"})
        page.get_by_role("button", name="Sign out").click()
        page.get_by_role("link", name="Continue with").click()
        expect(page.locator(".who")).to_contain_text(f"cfo oidc:{subject}")
        again = {"csrf": page.locator("[name=csrf]").first.input_value(), "action": "approve"}
        assert "already" in page.request.post(link, form=again).text()
        assert site.client.status("refund").status == "escalated"  # a new username is no second approver

        gitea.process.crash()
        page.context.clear_cookies()
        expect(page.locator("#unreachable")).to_contain_text("Your session has ended")  # the script knows the path
        page.reload()
        page.get_by_role("link", name="Continue with").click()
        expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
        page.get_by_label("token").fill(TOKENS["rita"])
        page.keyboard.press("Enter")
        expect(page.locator(".who")).to_contain_text("rita")
        site.client.resolve(site.case("refund").escalation_id, "approve", by="rita")
        assert site.client.wait("refund", timeout=30).status == "success"

    assert [request for request in proxy.requests if " /apps/planward" not in request] == []
    assert app["client_secret"] not in server.process.output() and '"known_as"' in server.process.output()
