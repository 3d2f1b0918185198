"""Single calls over HTTP, with a real worker."""

from concurrent.futures import ThreadPoolExecutor

from support.processes import until


def call(api, name="billing", tool="bank.send", **fields):
    reply = api.ask(name, "POST /v1/calls", {"tool": tool, **fields})
    assert reply.status_code == 200, reply.text
    return reply.json()


def test_calls_at_the_same_moment_pay_once(api):
    args = {"ref": api.unique("call"), "cents": 100}
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(lambda _: call(api, args=args, scope="chat"), range(6)))
    assert {(result["state"], result["plan_id"]) for result in results} == {("done", results[0]["plan_id"])}
    assert [result["repeated"] for result in results].count(False) == len(api.site.bank.made(args["ref"])) == 1


def test_a_call_returns_when_it_needs_a_person_and_its_result_waits_for_them(api):
    first = call(api, tool="bank.send_keyed", args={"ref": api.unique("call"), "cents": 100}, wait=1000)
    assert first["state"] == "pending"
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(api.ask, "billing", f"GET /v1/calls/{first['plan_id']}?wait=50")
        until(waiting.running)
        api.service.resolve(first["escalation_id"], "approve", by="ida")
        assert waiting.result().json()["state"] == "done"


def test_a_mistake_is_a_result_and_only_its_caller_is_given_one(api):
    denied = call(api, "shop", args={"ref": "a", "cents": 1})
    assert (denied["state"], denied["error"]["kind"]) == ("refused", "denied")
    assert call(api, args=[1])["state"] == "refused"
    assert [api.ask(name, f"GET /v1/calls/{denied['plan_id']}").status_code for name in ("shop", "otto")] == [200, 404]
    for wrong in ({"scope": ""}, {"wait": -1}, {"arguments": {}}):
        assert api.ask("billing", "POST /v1/calls", {"tool": "bank.send"} | wrong).json()["code"] == "invalid_input"


def test_an_erased_call_is_still_not_made_again(api):
    args = {"ref": api.unique("call"), "cents": 100, "card": "4242 4242"}
    api.service.record.erase(call(api, args=args, scope="chat")["plan_id"], by="otto")
    again = call(api, args=args, scope="chat")
    assert (again["state"], again["repeated"], again["output"], again["args"]) == ("done", True, None, None)
    assert "erased" in again["message"] and len(api.site.bank.made(args["ref"])) == 1


def test_the_tools_to_call_are_the_callers_own(api):
    assert api.all("shop", "/v1/tools", "name", to_call=True) == ["bank.balance", "py.ask"]


def test_an_id_names_one_call_of_one_principal(api):
    body = {"tool": "bank.balance", "args": {"ref": api.unique("call")}, "key": "one", "plan_id": api.unique("call")}
    assert call(api, **body) == call(api, **body) and len(api.site.bank.asked("balance", body["args"]["ref"])) == 1
    for name, other in (("billing", {"key": "two"}), ("billing", {"args": {"ref": "b"}}), ("shop", {})):
        assert api.ask(name, "POST /v1/calls", body | other).json()["code"] == "plan_conflict"
