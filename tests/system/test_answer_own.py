from support.console import console_of, post
from support.web import PRINCIPALS, bearer, client_of


def test_a_principal_with_answer_own_answers_its_own_questions_and_nothing_else(site):
    own = {name: PRINCIPALS[name] | {"answer_own": True} for name in ("billing", "shop")}
    site.start(principals=PRINCIPALS | own)
    with client_of(site, "billing") as billing, console_of(site) as console:
        steps = [{"tool": "py.ask"}, {"tool": "py.ask"}, {"tool": "py.ask", "requires_approval": True}]
        plan_id = billing.submit({"steps": steps})

        def resolve(name, action, **fields):
            path = f"/v1/escalations/{site.case(plan_id).escalation_id}/resolve"
            return console().post(path, json={"action": action, **fields}, headers=bearer(name)).status_code

        assert (resolve("shop", "answer", answer="A"), resolve("billing", "fail")) == (404, 403)
        assert resolve("billing", "answer", answer="A") == 204
        path, browser = f"/cases/{site.case(plan_id).escalation_id}", console("billing")
        assert 'value="answer"' in browser.get(path).text and 'value="fail"' not in browser.get(path).text
        assert post(browser, path, action="answer", answer="B").status_code == 303
        assert [resolve("billing", action) for action in ("approve", "reject")] == [403, 403]
        assert [billing.status(plan_id).steps[name].output for name in "12"] == [{"data": "A"}, {"data": "B"}]
