"""Reading the history of a run whose writers are killed."""

import pytest

from tests.chaos.history import latest, parse, split, write

CUT_SHORT = b'{"kind":"end","time":1.5,"job":"job1","worker":7,"deferred":fals'


@pytest.mark.parametrize("length", [1, 9, len(CUT_SHORT)])
def test_an_event_that_a_kill_cut_short_never_happened_and_spoils_no_other(tmp_path, length):
    path = tmp_path / "history"
    write(path, "released", worker=1)
    with path.open("ab") as file:
        file.write(CUT_SHORT[:length])
    write(path, "accepted", job="job2", worker=8)

    others, (even, odd) = split(path, tmp_path, 2)
    assert [each.kind for each in others] == ["released"]
    assert (parse(even.read_bytes()).worker, odd.read_bytes()) == (8, b"")
    assert (latest(path, "accepted").job, latest(path, "end")) == ("job2", None)
