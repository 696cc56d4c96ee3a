"""The ways in which audio is refused, each with its cause and its fix."""

import re

from earpiece.errors import BadAudio, TooLarge

NO_SOUND = "video_without_sound"

_FORMATS = "Send WAV, MP3, FLAC, Ogg, WebM, M4A or another common audio format."
_DOWNLOAD = "Check the download that it came from."
_LOOKS = (
    (rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype html|html|head|body)", f"an HTML page. {_DOWNLOAD}"),
    (rb"(\xef\xbb\xbf)?\s*(<\?xml|\{\s*\"|\[\s*[{\"])", f"JSON or XML. {_DOWNLOAD}"),
    (rb"\x89PNG|\xff\xd8\xff[\xdb-\xee]|GIF8|RIFF....WEBP|....ftyp", f"an image. {_FORMATS}"),
    (rb"\x1f?\x43\xb6\x75", "a later piece of a WebM recording. Send all pieces, from the first."),
    (rb"%PDF", f"a PDF document. {_FORMATS}"),
    (rb"PK\x03\x04|\x1f\x8b\x08", "an archive. Unpack it, and send the audio in it."),
    (rb"\x93NUMPY", "a NumPy array. Write it as a WAV file first."),
    (rb"MThd", "MIDI, which holds notes and no sound. Render it to WAV first."),
    (rb"#EXTM3U|ffconcat|\[playlist\]", "a playlist. Send the audio that it names."),
    (rb"version https://git-lfs", "a Git LFS pointer. Run `git lfs pull` to get the audio."),
    (rb"data:|UklGR|SUQz|T2dnU|ZkxhQ|GkXf", "base64 text. Encode the file once, not twice."),
    (rb"(\xef\xbb\xbf)?[\t\r\n -~]+\Z", f"text. {_FORMATS}"),
)


def not_audio(data: memoryview) -> BadAudio:
    if not data:
        return BadAudio("The audio is empty (0 bytes). Check how the file was read.")
    for pattern, look in _LOOKS:
        if re.match(pattern, data[:512], re.DOTALL):
            return BadAudio(f"This is not audio: it looks like {look}")
    return BadAudio(
        f"The audio is in no known format. {_FORMATS} If it is raw samples with no header, give "
        "their format: `pcm16` (with `sample_rate`, unless that is 24000), or for telephone audio "
        "`g711_ulaw` or `g711_alaw`."
    )


def no_samples() -> BadAudio:
    return BadAudio("The audio has a header but no samples. Check that it was written in full.")


def unreadable(format: str) -> BadAudio:
    return BadAudio(
        f"The audio starts like a {format} file but cannot be read: it is damaged or incomplete. "
        "Check that it was written and sent in full."
    )


def no_sound_track(is_video: bool) -> BadAudio:
    if is_video:
        return BadAudio(f"The file is a video with no sound. {_FORMATS}", code=NO_SOUND)
    return BadAudio(f"The file has no sound track that can be decoded. {_FORMATS}")


def several_tracks(count: int) -> BadAudio:
    return BadAudio(
        f"The file has {count} sound tracks, and a model would hear only one. Send the one that "
        "you mean: `ffmpeg -i FILE -map 0:a:0 out.flac` takes the first."
    )


def no_channel(channel: int, count: int) -> BadAudio:
    return BadAudio(
        f"The audio has no channel {channel}. It has {count}, and they are numbered from 0."
    )


def several_files(format: str) -> BadAudio:
    return BadAudio(
        f"The audio is several {format} files joined end to end, and a model would hear only the "
        "first. Send them as separate clips, or join their samples under one header."
    )


def damaged(place: str) -> BadAudio:
    return BadAudio(
        f"The audio is damaged {place}, so a part of it would go unheard. Send a whole copy, or "
        "keep what is left with `ffmpeg -i FILE out.flac`."
    )


def unusual(sample_rate: int, channels: int) -> BadAudio:
    return BadAudio(
        f"The audio claims {channels} channel(s) at {sample_rate} Hz, which is no recording of "
        "sound. Check the values that its header was written with."
    )


def too_long(max_seconds: float) -> TooLarge:
    return TooLarge(
        f"The audio is longer than {max_seconds:g} s. Send it in pieces, or raise "
        "`max_audio_seconds`."
    )
