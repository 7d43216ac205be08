from tests.store.conftest import fresh_redis, make_world, shared_redis, world  # noqa: F401
