"""Rules, rates and selectors: plain values, with no I/O."""
