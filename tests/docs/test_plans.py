from tests.docs.reader import finish

RENDER = "plan_tasks.render_report"


def change_plan(site, tenant, plan):
    site.run(f"import proj, plan_tasks; plan_tasks.change_plan({tenant!r}, {plan!r})")


def test_a_free_tenant_is_told_of_its_limit_and_upgrades(site, provider):
    finish([site.send(RENDER, "ann", "free", n) for n in range(3)])
    fourth = site.send(RENDER, "ann", "free", 3)
    assert site.wait_blocked(fourth, "reports").key == "ann"
    change_plan(site, "bob", "enterprise")
    finish([site.send(RENDER, "bob", "enterprise", n) for n in range(10)])
    assert [(call.path, call.json) for call in provider.wait_calls(1)] == [
        ("/notices", {"tenant": "ann"})
    ]
    change_plan(site, "ann", "pro")
    assert finish([fourth]) == ["Report 3 of ann"]
