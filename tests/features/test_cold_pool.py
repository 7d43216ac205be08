"""A job with stale permits can be overtaken until it has asked the store for new ones."""


def test_a_new_pool_process_can_ask_the_store_without_linking_the_script(project):
    proj = project.define("""
        from throttle.store.connection import linker

        @task
        @throttled("1/s")
        def send():
            pass

        @task
        def must_link():
            before = linker.assemble.cache_info().misses
            linker.assemble(False)
            linker.assemble(True)
            return linker.assemble.cache_info().misses > before
    """)
    project.worker(pool="prefork", concurrency=1)
    assert proj.must_link.delay().get(timeout=60) is False
