// Calls to the gateway. Paths are relative, so the page also works behind a proxy that adds a prefix.

import { query } from "./address.js";

const KEY_NAME = "earpiece-key";

export const key = {
  get: () => sessionStorage.getItem(KEY_NAME),
  set: (text) => sessionStorage.setItem(KEY_NAME, text),
  forget: () => sessionStorage.removeItem(KEY_NAME),
};

function unreachable() {
  throw Object.assign(new Error("No answer from the gateway."), { status: 0 });
}

// An error from here has the reply's `status`, or 0 if there was no reply.
export async function request(path, signal) {
  const headers = key.get() ? { authorization: `Bearer ${key.get()}` } : {};
  const reply = await fetch(path, { headers, signal, cache: "no-store" }).catch(unreachable);
  if (reply.ok) return reply;
  const body = await reply.json().catch(() => ({})); // a proxy's error may be HTML
  const message = body.error?.message ?? `The gateway answered ${reply.status}.`;
  throw Object.assign(new Error(message), { status: reply.status, code: body.error?.code });
}

export const get = async (path, values, signal) => (await request(`${path}?${query(values)}`, signal)).json().catch(unreachable);

// For one part of a view: a question that has no answer gives {refusal}, and the rest still shows.
export async function ask(path, values, signal) {
  try {
    return await get(path, values, signal);
  } catch (error) {
    if (error.status !== 400 && error.status !== 404) throw error;
    return { refusal: error.message, code: error.code };
  }
}
