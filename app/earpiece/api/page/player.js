// A clip's waveform, with its cuts and flagged chunks marked. A click on a chunk plays that chunk.

import { clock } from "./format.js";
import { address, key, request } from "./gateway.js";
import { note } from "./parts.js";
import { html, useEffect, useRef, useState } from "./vendor/htm-preact.js";

const BARS = 200;
const players = new Map(); // by id, the function that plays a part

export const play = (id, start, end) => players.get(id)(start, end);

function outline(peaks) {
  const size = Math.ceil(peaks.length / BARS);
  const bars = Array.from({ length: Math.ceil(peaks.length / size) }, (_, n) => Math.max(...peaks.slice(n * size, (n + 1) * size)));
  const loudest = Math.max(0.01, ...bars);
  const path = bars.map((peak, x) => `M${x + 0.5} ${-peak / loudest - 0.015}V${peak / loudest + 0.015}`).join("");
  return html`<svg viewBox="0 -1.45 ${bars.length} 2.9" preserveAspectRatio="none" aria-hidden="true"><path d=${path} /></svg>`;
}

// Gives the audio element its source, and returns the waveform.
async function load(audio, path, signal, fail) {
  const blobOf = async (from) => URL.createObjectURL(await (await request(from, {}, { signal })).blob());
  // Browsers play only some formats. The gateway converts the others.
  audio.addEventListener("error", () => {
    URL.revokeObjectURL(audio.src);
    blobOf(`${path}/wav`).then((url) => (audio.src = url), fail);
  }, { once: true, signal });
  // <audio> cannot send a key, so with one the clip is fetched whole.
  audio.src = key.get() ? await blobOf(path) : path;
  const { seconds, peaks } = await (await request(`${path}/waveform`, {}, { signal })).json();
  return { seconds, drawn: outline(peaks) };
}

// Each chunk is {start, end, marks}. One with a `channel` is a turn of a call, and takes half the height.
export function Player({ id, path, chunks }) {
  const [audio, frame, cursor, stopAt] = [useRef(), useRef(), useRef(), useRef(Infinity)];
  const [[wave, setWave], [error, setError]] = [useState(), useState()];
  const fail = (fault) => fault.name === "AbortError" || setError(fault);
  const share = (seconds) => `${(100 * Math.min(1, seconds / wave.seconds || 0)).toFixed(2)}%`;

  function playPart(start, end = Infinity) {
    for (const other of document.querySelectorAll("audio")) if (other !== audio.current) other.pause();
    audio.current.currentTime = start;
    stopAt.current = end;
    audio.current.play().catch(fail);
    frame.current.scrollIntoView({ block: "nearest", behavior: "smooth" });
  }
  useEffect(() => {
    players.set(id, playPart);
    return () => players.get(id) === playPart && players.delete(id);
  });
  useEffect(() => {
    const [loading, element] = [new AbortController(), audio.current];
    load(element, path, loading.signal, fail).then(setWave, fail);
    return () => {
      loading.abort();
      URL.revokeObjectURL(element.src);
    };
  }, []);
  // A flag's badge in the list leads here, with the flag in the address.
  useEffect(() => {
    const place = chunks.findIndex(({ marks }) => marks.includes(address().get("mark")));
    if (!wave || place < 0) return;
    audio.current.currentTime = chunks[place].start;
    frame.current.querySelectorAll(".chunk")[place].focus({ preventScroll: true });
  }, [wave]);

  function tick() {
    if (wave) cursor.current?.setAttribute("x", share(audio.current.currentTime));
    if (audio.current?.currentTime >= stopAt.current) audio.current.pause();
  }
  // `timeupdate` comes only four times a second, which would let a chunk run on into the next.
  function follow() {
    tick();
    if (audio.current?.paused === false) requestAnimationFrame(follow);
  }
  function seek({ clientX, currentTarget }) {
    const { left, width } = currentTarget.getBoundingClientRect();
    playPart(((clientX - left) / width) * wave.seconds);
  }
  function drawChunk({ start, end, marks, channel, speaker }, place) {
    const isTurn = channel !== undefined;
    const words = `Play ${isTurn ? `turn ${place + 1}, of ${speaker}` : `chunk ${place + 1}`}, ${clock(start)} to ${clock(end)}${marks.map((mark) => `, ${mark}`).join("")}`;
    const press = (event) => {
      if (event.key && event.key !== "Enter" && event.key !== " ") return;
      event.preventDefault();
      playPart(start, end);
    };
    const kinds = [marks.length > 0 && "flagged", isTurn && (channel % 2 ? "turn second" : "turn")].filter(Boolean);
    return html`
      <g class="chunk ${kinds.join(" ")}" role="button" tabindex="0" aria-label=${words} onClick=${press} onKeyDown=${press}>
        <title>${words}</title>
        <rect x=${share(start)} width=${share(end - start)} y=${channel % 2 ? "50%" : 0} height=${isTurn ? "50%" : "100%"} />
        ${start > 0 && !isTurn && html`<line class="cut" x1=${share(start)} x2=${share(start)} y2="100%" />`}
        ${marks.length > 0 && html`<text x=${share(start)} dx="6" y="14">${marks.join(", ")}</text>`}
      </g>`;
  }
  const drawn = chunks.length > 1 || chunks[0]?.marks.length ? chunks : [];
  return html`
    <div class="player" ref=${frame}>
      <svg class="wave" onClick=${wave && !drawn.length ? seek : undefined}>
        ${wave && [drawn.map(drawChunk), wave.drawn, html`<rect ref=${cursor} class="cursor" width="1.5" height="100%" />`]}
      </svg>
      <audio ref=${audio} controls preload="metadata" onPlay=${follow} onSeeked=${tick} onTimeUpdate=${tick} onPause=${() => (stopAt.current = Infinity)} />
      ${error && note(`The clip cannot be played. ${error.message}`)}
    </div>`;
}
