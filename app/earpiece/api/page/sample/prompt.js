// What was sent: the messages, a player for each clip, and the reference.

import { html } from "../base/dom.js";
import { note } from "../base/parts.js";
import "./player.js";

export const passage = (text) => html("p", { class: "passage", dir: "auto", tabindex: text.length > 1500 && 0 }, text);

// `owners` names the samples that this prompt belongs to, if others on the page have another.
export function prompt({ capture, ablate }, owners) {
  const player = (number) => {
    const { seconds, digest } = capture.clips[number];
    const cuts = capture.chunks.filter((chunk) => (chunk.clip ?? 0) === number).map(({ start, end }) => [start, end]);
    return html("clip-player", {
      "data-key": `${digest} ${cuts}`, "data-digest": digest, "data-path": capture.audio[number],
      "data-seconds": seconds, "data-chunks": JSON.stringify(cuts),
    });
  };
  const part = (one) => {
    if (typeof one !== "object" || !one) return passage(`${one}`);
    if (one.type === "audio" && capture.clips[one.clip]) return player(one.clip);
    if (one.type === "audio") return note("A clip that the gateway did not read. ", one.address);
    return passage(typeof one.text === "string" ? one.text : JSON.stringify(one));
  };
  const message = ({ role, content, ...rest }) => [
    html("h3", {}, `${role ?? rest.type ?? "input"}`),
    Array.isArray(content) ? content.map(part) : content && passage(`${content}`),
    Object.keys(rest).length > 0 && passage(JSON.stringify(rest)),
  ];
  return html("section", { class: "card prompt" },
    html("h2", {}, owners ? `Prompt of ${owners.join(", ")}` : "Prompt"),
    capture.messages.map(message),
    ablate && note(`The model was sent ${ablate} in place of the original audio.`),
    capture.reference !== undefined && [html("h3", {}, "reference"), passage(capture.reference || "(nobody speaks)")]);
}
