"""An example app to copy from: tasks, a bursty producer, and the fragile service that they call."""
