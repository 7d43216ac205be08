"""The command line, on tasks that only the settings throttle."""

TASKS = """
    @task
    def export(tenant):
        pass
"""


def test_check_names_the_settings_that_throttle_nothing(project, cli):
    annotations = {"export": {"throttle": "1/s"}}
    project.define(TASKS, throttle_rules={"exprot": "1/s"}, task_annotations=annotations)
    typo, annotation = [each for each in cli.json("check") if each["name"] == "settings"]
    assert "'exprot'" in typo["message"]
    assert "The nearest is 'export'" in typo["fix"]
    assert "task_annotations['export']" in annotation["message"]
    assert "throttle_rules" in annotation["fix"]


def test_a_bad_entry_is_a_fault(project, cli):
    project.define(TASKS, throttle_rules={"export": "fast"})
    assert "throttle_rules['export']" in cli.json("check", code=1)[0]["message"]


def test_a_task_with_no_rule_is_the_target_of_controls(project, cli):
    project.define(
        TASKS + '\n    app.conf.throttle_rules = {"export": throttled(fair_by="tenant")}'
    )
    assert "unlimited" in cli("status", "export")
    cli("override", "export", "2/s")
    cli("pause", "export")
    [status] = cli.json("status", "export")
    assert (status["limit"], status["declared_limit"], status["paused"]) == (
        "2/s",
        "unlimited",
        True,
    )
