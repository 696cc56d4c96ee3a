"""Large uploads take turns."""

import asyncio

from earpiece.api.connection.body import UploadThrottle


async def test_a_burst_of_uploads_ends_one_after_another_and_another_key_goes_early():
    throttle, begun, ended, most_open = UploadThrottle(), set(), [], 0

    async def upload(key, number):
        nonlocal most_open
        for piece in range(20):
            await throttle.ask((key, "run"), has_begun=piece > 0)
            begun.add((key, number))
            most_open = max(most_open, len(begun) - len(ended))
        ended.append(key)

    await asyncio.gather(*(upload("heavy", number) for number in range(90)), upload("light", 0))
    assert most_open < 45  # taking turns piece by piece would open all 91
    assert ended.index("light") < 20
