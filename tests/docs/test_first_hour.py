import re
import shlex

from tests.docs.pages import ROOT, paste

PAGE = ROOT / "docs" / "first-hour.md"
THE_TESTS_SETTINGS = "app.conf.broker_transport_options = {{'global_keyprefix': '{prefix}:'}}\n"


def test_the_commands_in_order(reader):
    paste(PAGE, reader.folder)
    with (reader.folder / "shop.py").open("a") as shop:
        shop.write(THE_TESTS_SETTINGS.format(prefix=reader.prefix))
    lines = re.findall(r"^(?:celery|python) .*", PAGE.read_text(), re.MULTILINE)
    work, send, status, *controls, _flower = map(shlex.split, lines)

    worker = reader.start("-m", *work, "-c1")
    reader.python(*send[1:])
    worker.wait_until(lambda: "Sent" in worker.output, "a job ran")
    assert re.search(r"mail +2/s", reader.python("-m", *status))
    for control in controls:
        reader.python("-m", *control)
    [mail] = reader.throttler.status()
    assert (mail.limit, mail.paused) == ("5/s", False)
