"""A load generator, a mock upstream and a meter, cheap enough to share cores with a gateway."""
