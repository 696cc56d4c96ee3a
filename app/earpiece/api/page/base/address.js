// The address, after its "#", is the page's whole state: one address names one view.

export const address = () => new URLSearchParams(location.hash.slice(1));

// Undefined values are left out, and a list repeats its name.
export function query(values) {
  const pairs = Object.entries(values).flatMap(([name, value]) => [value ?? []].flat().map((one) => [name, one]));
  return new URLSearchParams(pairs);
}

export const linkTo = (values) => `#${query({ run: address().get("run"), ...values })}`;
export const samplesLink = (filters) => linkTo({ view: "samples", ...filters });

// This view with some values changed. A changed list starts again at its first page.
export function changed(values) {
  const now = address();
  const kept = Object.fromEntries([...now.keys()].map((name) => [name, now.getAll(name)]));
  return `#${query({ ...kept, offset: undefined, ...values })}`;
}

// Writes defaults into the address. Otherwise the view would change by itself as records arrive.
export function pin(defaults) {
  const now = address();
  const missing = Object.entries(defaults).filter(([name, value]) => value !== undefined && !now.has(name));
  if (missing.length) history.replaceState(null, "", `#${now.size ? `${now}&` : ""}${query(Object.fromEntries(missing))}`);
}
