"""A mock Nodaro server for the demo and the tests. It shares no logic with the product."""
