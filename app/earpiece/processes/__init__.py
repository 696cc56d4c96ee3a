"""Child processes that work for the gateway, and the messages that go over their pipes."""
