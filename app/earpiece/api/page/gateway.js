// The page's two sources: its own address, and the gateway.

// The address, after its "#", is the page's whole state: one address names one view.
export const address = () => new URLSearchParams(location.hash.slice(1));
export const valuesOf = (params) => Object.fromEntries([...params.keys()].map((name) => [name, params.getAll(name)]));

// Undefined values are left out, and a list repeats its name.
function query(values) {
  const pairs = Object.entries(values).flatMap(([name, value]) => [value ?? []].flat().map((one) => [name, one]));
  return new URLSearchParams(pairs);
}

// Which way the reader says that a score is better. It holds in every view of the run.
export const directions = () => ({
  lower_is_better: address().getAll("lower_is_better"),
  higher_is_better: address().getAll("higher_is_better"),
});

export const runLink = (run) => `#${query({ run })}`;
export const linkTo = (values) => `#${query({ run: address().get("run"), ...directions(), ...values })}`;
export const samplesLink = (filters) => linkTo({ view: "samples", ...filters });

// This view with some values changed. A changed list starts again at its first page.
export const changed = (values) => `#${query({ ...valuesOf(address()), offset: undefined, ...values })}`;
export const go = (values) => (location.hash = changed(values));

// Writes what the view is about into the address, so that new records cannot make it another view.
export function pin(defaults) {
  const missing = Object.entries(defaults).filter(([name, value]) => value !== undefined && !address().has(name));
  if (missing.length) history.replaceState(null, "", `#${query({ ...valuesOf(address()), ...Object.fromEntries(missing) })}`);
}

const KEY_NAME = "earpiece-key";

export const key = {
  get: () => sessionStorage.getItem(KEY_NAME),
  set: (text) => sessionStorage.setItem(KEY_NAME, text),
  forget: () => sessionStorage.removeItem(KEY_NAME),
};

function unreachable() {
  throw Object.assign(new Error("No answer from the gateway."), { status: 0 });
}

// Paths are relative, so the page also works behind a proxy that adds a prefix.
// An error from here has the reply's `status`, or 0 if there was no reply.
export async function request(path, values = {}, options = {}) {
  const headers = key.get() ? { authorization: `Bearer ${key.get()}` } : {};
  const reply = await fetch(`${path}?${query(values)}`, { headers, cache: "no-store", ...options }).catch(unreachable);
  if (reply.ok) return reply;
  const body = await reply.json().catch(() => ({})); // a proxy's error may be HTML
  const message = body.error?.message ?? `The gateway answered ${reply.status}.`;
  throw Object.assign(new Error(message), { status: reply.status, code: body.error?.code });
}

export const get = async (path, values, signal) => (await request(path, values, { signal })).json().catch(unreachable);

// For one part of a view: a question that has no answer gives {refusal}, and the rest still shows.
export async function ask(path, values, signal) {
  try {
    return await get(path, values, signal);
  } catch (error) {
    if (error.status !== 400 && error.status !== 404) throw error;
    return { refusal: error.message, code: error.code };
  }
}
