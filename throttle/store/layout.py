from throttle.shards.layout import Layout

__all__ = ["Layout"]
