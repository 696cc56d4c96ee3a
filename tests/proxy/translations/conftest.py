from tests.support.fleet import _fleet, audio_root, fleet, mocks  # noqa: F401
