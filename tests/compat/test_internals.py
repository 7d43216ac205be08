"""The undocumented parts of Celery, kombu and billiard that the worker relies on.

They are looked up in a live worker that has no throttler, so a failure names what has changed.
"""

import pytest

# Each expression must be true, for the module beside it to work.
EVERY_POOL = {
    "acks": [
        "consumer._maximum_prefetch_restored is True",
        "takes(consumer._restore_prefetch_count_after_connection_restart, None)",
        "takes(consumer.call_soon, print, None)",
        "consumer.connection_errors and consumer.channel_errors",
        "takes(request.message.channel.qos.pipe_or_acquire)",
        "request.message.channel.qos.unacked_key == 'unacked'",
        "request.message.channel.qos.unacked_index_key == 'unacked_index'",
    ],
    "bulk": [
        "callable(consumer.task_consumer.channel.handlers['BRPOP'])",
        "takes(request.message.channel.qos.append, request.message, 'tag')",
        "request.message.channel.qos.can_consume_max_estimate() <= 8",
        "request.message.channel._queue_cycle.consume(1) == ['celery']",
        "request.message.channel._q_for_pri('celery', 0) == 'celery'",
        "takes(request.message.channel.connection._deliver, {}, 'celery')",
        "request.message._raw['headers']['task'] == 'probe'",
    ],
    "events": ["consumer.event_dispatcher.enabled", "not consumer.event_dispatcher.groups"],
    "strategies": [
        "callable(consumer.on_task_request) and 'probe' in consumer.strategies",
        "takes(consumer.update_strategies)",
        "consumer.disable_rate_limits is False",
        "isinstance(consumer.on_task_message, set)",
        "parameters(strategy)[:5] == ['message', 'body', 'ack', 'reject', 'callbacks']",
        "consumer.on_task_request in inspect.getclosurevars(strategy).nonlocals.values()",
        "takes(request.task.start_strategy, app, consumer)",
        "request.task.Strategy == 'celery.worker.strategy:default'",
        "request.task._orig_run is not request.task.run",
        "takes(state.task_ready, request)",
        "request.request_dict['id'] == request.id and request.eventer",
    ],
    "window": [
        "consumer.qos.value == consumer.initial_prefetch_count == 8",
        "VERSION < (5, 6) or consumer.qos.max_prefetch is None",
        "VERSION < (5, 5) or any(hasattr(step, 'qos_global') for step in consumer.steps)",
        "takes(consumer.qos.set, 1) and takes(consumer.qos.update)",
        "takes(consumer.task_consumer.channel.basic_cancel, 'tag')",
        "len(request.message.channel.qos._delivered) >= len(request.message.channel.qos._dirty)",
    ],
    "queues": [
        "consumer.conninfo.transport.driver_type == 'redis'",
        "request.message.channel.queue_order_strategy == 'round_robin'",
        "consumer.task_consumer._queues['celery'].name == 'celery'",
        "'celery' in consumer.task_consumer._active_tags",
        "takes(request.message.channel.typeof('celery').prepare_bind, 'q', 'e', 'k', None)",
        "takes(request.message.channel.typeof('celery').lookup, [], 'e', 'k', None)",
    ],
    "commands": [
        "'x' not in state.revoked and state.revoked_stamps == {}",
        "'task_id' in parameters(Panel.data['revoke'])",
        "'task_id' in parameters(Panel.data['terminate'])",
        "'headers' in parameters(Panel.data['revoke_by_stamped_headers'])",
    ],
    "rate_limits": [
        "takes(consumer.reset_rate_limits) and consumer.task_buckets['probe'].fill_rate == 5",
        "'reset_rate_limits' in inspect.getsource(Panel.data['rate_limit'])",
    ],
    "task_stack": ["_task_stack.stack == [] and request.task.request_stack.stack == []"],
    "builtins": ["hasattr(request.task, '__trace__') and takes(build_tracer, 'n', 't', 'l', 'h')"],
    "before_start": ["not task_has_custom(request.task, 'before_start')"],
    "run": [
        "{'timeout', 'soft_timeout'} <= set(options)",
        "{'callback', 'accept_callback', 'error_callback', 'timeout_callback'} <= set(options)",
        "takes(options['accept_callback'], 1, 0.0) and takes(options['timeout_callback'], True, 1)",
        "abs(accepted_at - time.monotonic()) < 600",
    ],
    "pool": [
        "pool.active",
        "takes(request.execute_using_pool, pool)",
        "takes(request.cancel, pool)",
        "consumer.controller.autoscaler is None",
        "VERSION < (5, 7) or consumer.controller.pool_start_method == 'fork'",
    ],
    "shutdown": [
        "state.should_stop is None and state.should_terminate is None",
        "VERSION < (5, 5)"
        " or {'cancel_active_requests', 'cancel_all_unacked_requests'} & set(dir(consumer))",
    ],
}
BY_POOL = {
    "prefork": {
        "pool": [
            "consumer.hub and pool.uses_semaphore and callable(pool.flush)",
            "not pool.is_green and not pool.body_can_be_buffer and pool.num_processes == 2",
        ],
        "prefork": [
            "result.accepted() and result._accepted and not result.ready()",
            "result._write_to._is_alive()",
            "result._job in result._cache and callable(result.discard)",
        ],
    },
    "threads": {
        "pool": ["pool.body_can_be_buffer and not pool.uses_semaphore and pool.num_processes == 2"]
    },
    "gevent": {"pool": ["pool.is_green and not consumer.hub and pool._pool.size == 2"]},
}
PROBE = """
    import inspect
    from celery import VERSION
    from celery._state import _task_stack
    from celery.app.trace import build_tracer, task_has_custom
    from celery.worker import state
    from celery.worker.control import Panel, inspect_command

    def parameters(function):
        return list(inspect.signature(function).parameters)

    def takes(function, *args):
        return inspect.signature(function).bind(*args) is not None

    @signals.task_received.connect(weak=False)
    def on_received(sender, request, **_):
        theirs, pool = sender.pool.on_apply, sender.pool
        globals().update(consumer=sender, pool=pool, request=request)
        globals().update(strategy=sender.strategies[request.name])

        def on_apply(target, args, kwargs, **options):
            accept = options["accept_callback"]

            def on_accepted(pid, accepted_at):
                globals().update(accepted_at=accepted_at)
                accept(pid, accepted_at)
                record("accepted")

            mine = {**options, "accept_callback": on_accepted}
            globals().update(options=options, result=theirs(target, args, kwargs, **mine))
            return result

        pool.on_apply = on_apply

    @inspect_command()
    def untrue(_state, expressions):
        def holds(expression):
            try:
                return eval(expression)
            except Exception:
                return False

        return [each for each in expressions if not holds(each)]

    @task(autoretry_for=(OSError,), rate_limit="5/s")
    def probe():
        wait_for_file("never")
"""


@pytest.mark.parametrize("pool", BY_POOL)
def test_celery_still_has_what_the_worker_relies_on(project, pool):
    probe = project.define(PROBE, throttle_enabled=False, worker_send_task_events=True).probe
    worker = project.worker(pool=pool)
    project.wait_listening(worker)
    probe.delay()
    project.wait_records(1, "accepted")
    needs = [*EVERY_POOL.items(), *BY_POOL[pool].items()]
    users = {each: module for module, expressions in needs for each in expressions}
    arguments = {"expressions": [*users, "pool.nothing"]}
    (reply,) = project.app.control.broadcast(
        "untrue", arguments, [worker.name], reply=True, timeout=60
    )
    *changed, control = reply[worker.name]
    assert control == "pool.nothing"
    assert not changed, "Celery has changed:\n" + "\n".join(
        f"throttle/worker/celery_compat/{users[each]}.py needs: {each}" for each in changed
    )
