from throttle.shards.map import ShardMap

__all__ = ["ShardMap"]
