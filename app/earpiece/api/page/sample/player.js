// <clip-player>: a clip's waveform with its cuts marked. A click on a chunk plays that chunk.

import { html, show, svg } from "../base/dom.js";
import { key, request } from "../base/gateway.js";
import { clock } from "../base/numbers.js";
import { percent } from "../charts/axis.js";

// A button, anywhere on the page, that plays a part of the clip with this digest.
export const playButton = (digest, start, end, words) =>
  html("button", { class: "play", "data-digest": digest, "data-start": start, "data-end": end }, words);

document.addEventListener("click", ({ target }) => {
  const { digest, start, end } = target.closest("button.play")?.dataset ?? {};
  const players = [...document.querySelectorAll("clip-player")];
  players.find((player) => player.dataset.digest === digest)?.play(Number(start), Number(end));
});

class ClipPlayer extends HTMLElement {
  #audio = html("audio", { controls: true, preload: "metadata" });
  #wave = svg("svg", { class: "wave" });
  #cursor = svg("line", { class: "cursor", y1: 0, y2: "100%" });
  #remark = html("p", { class: "muted" }, "Loading the waveform…");
  #seconds = Number(this.dataset.seconds);
  #stopAt = Infinity;
  #loading;

  connectedCallback() {
    if (this.#loading) return;
    this.#loading = new AbortController();
    this.append(this.#wave, this.#audio, this.#remark);
    this.#audio.onplay = () => this.#follow();
    this.#audio.onseeked = this.#audio.ontimeupdate = () => this.#tick();
    this.#audio.onpause = () => (this.#stopAt = Infinity);
    this.#load().catch((error) => this.#say(error));
  }

  disconnectedCallback() {
    queueMicrotask(() => {
      if (this.isConnected) return; // it was only moved
      this.#loading.abort();
      URL.revokeObjectURL(this.#audio.src);
    });
  }

  play(start, end = Infinity) {
    for (const other of document.querySelectorAll("audio")) if (other !== this.#audio) other.pause();
    this.#audio.currentTime = start;
    this.#stopAt = end;
    this.#audio.play().catch((error) => error.name === "AbortError" || this.#say(error));
  }

  async #load() {
    const path = this.dataset.path.slice(1);
    const { signal } = this.#loading;
    const blobOf = async (from) => URL.createObjectURL(await (await request(from, signal)).blob());
    // Browsers play only some formats. The gateway converts the others.
    this.#audio.addEventListener("error", () => {
      URL.revokeObjectURL(this.#audio.src);
      blobOf(`${path}/wav`).then((url) => (this.#audio.src = url), (error) => this.#say(error));
    }, { once: true });
    // <audio> cannot send a key, so with one the clip is fetched whole.
    this.#audio.src = key.get() ? await blobOf(path) : path;
    const { seconds, peaks } = await (await request(`${path}/waveform`, signal)).json();
    this.#seconds = seconds;
    this.#draw(peaks);
  }

  #draw(peaks) {
    const loudest = Math.max(0.01, ...peaks);
    const bars = peaks.map((peak, x) => `M${x + 0.5} ${-peak / loudest - 0.01}V${peak / loudest + 0.01}`).join("");
    const spans = JSON.parse(this.dataset.chunks);
    const chunks = spans.length > 1 ? spans.map((span, number) => this.#chunk(span, number)) : [];
    this.#wave.append(
      svg("svg", { viewBox: `0 -1.1 ${peaks.length} 2.2`, preserveAspectRatio: "none", "aria-hidden": "true" }, svg("path", { d: bars })),
      ...chunks, this.#cursor);
    if (!chunks.length) {
      this.#wave.onclick = ({ clientX }) => {
        const { left, width } = this.#wave.getBoundingClientRect();
        this.play(((clientX - left) / width) * this.#seconds);
      };
    }
    this.#tick();
    show(this.#remark, chunks.length > 0 && `Cut into ${chunks.length} chunks. Click one to hear it.`);
  }

  #chunk([start, end], number) {
    const words = `Play chunk ${number + 1}, ${clock(start)} to ${clock(end)}`;
    const x = percent(start / this.#seconds);
    const chunk = svg("g", { class: "chunk", role: "button", tabindex: 0, "aria-label": words },
      svg("title", {}, words),
      svg("rect", { x, width: percent((end - start) / this.#seconds), height: "100%" }),
      start > 0 && svg("line", { class: "cut", x1: x, x2: x, y1: 0, y2: "100%" }));
    chunk.onclick = () => this.play(start, end);
    chunk.onkeydown = (event) => {
      if (event.key !== "Enter" && event.key !== " ") return;
      event.preventDefault();
      this.play(start, end);
    };
    return chunk;
  }

  // `timeupdate` comes only four times a second, which would let a chunk run on into the next.
  #follow() {
    this.#tick();
    if (!this.#audio.paused) requestAnimationFrame(() => this.#follow());
  }

  #tick() {
    const x = percent(Math.min(1, this.#audio.currentTime / this.#seconds || 0));
    for (const end of ["x1", "x2"]) this.#cursor.setAttribute(end, x);
    if (this.#audio.currentTime >= this.#stopAt) this.#audio.pause();
  }

  #say(error) {
    show(this.#remark, `The clip cannot be played. ${error.message}`);
  }
}

customElements.define("clip-player", ClipPlayer);
