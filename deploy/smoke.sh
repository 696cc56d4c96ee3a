#!/bin/sh
# Checks a running gateway that has Whisper behind it: deploy/smoke.sh MODEL [URL]
set -eu
model=${1:?name the model, such as openai/whisper-base}
url=${2:-http://127.0.0.1:8080}
clip=$(dirname "$0")/../app/earpiece/recordings/demo.ogg
run=smoke-$(date +%s)-$$

get() { curl --fail-with-body --silent --show-error "$@"; }
expect() {
  printf '%s\n' "$2" | grep -qi "$1" || { printf 'Expected %s in: %s\n' "$1" "$2" >&2; exit 1; }
}

curl --fail --silent --show-error --retry 300 --retry-delay 2 --retry-all-errors "$url/health"
# The clip is over a minute long, so it is decoded, cut and joined.
expect "whole recording" "$(get -F "model=$model" -F "file=@$clip" "$url/run/$run/v1/audio/transcriptions")"
expect '"ok":1' "$(get "$url/stats?run=$run")"
expect "<html" "$(get --location "$url/ui")"
echo "The gateway at $url transcribed a long clip with $model, and counted it."
