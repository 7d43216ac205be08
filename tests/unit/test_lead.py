from throttle.worker.lead import Lead


def streaming():
    lead = Lead()
    for _ in range(100):
        lead.observe_job(0.0009)
    lead.observe_answer(claims=2, offered=2)
    return lead


def test_the_lead_is_a_few_milliseconds_of_work():
    assert Lead().per_slot == 0
    assert streaming().per_slot == 11


def test_a_limit_that_binds_ends_it():
    lead = streaming()
    lead.observe_answer(claims=1, offered=2)
    assert lead.per_slot == 0


def test_one_slow_job_ends_it():
    lead = streaming()
    lead.observe_job(0.1)
    assert lead.per_slot == 0


def test_it_does_not_come_back_at_once():
    lead = streaming()
    lead.end()
    lead.observe_job(0.0009)
    assert lead.per_slot == 0


def test_a_rule_that_gives_one_job_at_a_time_is_not_asked_less_often():
    lead = Lead()
    lead.observe_answer(claims=1, offered=1)
    assert not lead.in_batches
    assert streaming().in_batches
