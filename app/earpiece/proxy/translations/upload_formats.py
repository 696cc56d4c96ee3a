"""The earlier name of `Reply.fields_for`."""

from earpiece.routes.transcription import TRANSCRIPTIONS

fields_for_backend = TRANSCRIPTIONS.reply.fields_for
