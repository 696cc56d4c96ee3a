// Shortens long names so that what differs between them shows, as with checkpoints' paths.

const LONG = 28;
const words = (name) => name.split(/(?<=[/\\:-])/);

function sharedStart(lists) {
  const most = Math.min(...lists.map((list) => list.length)) - 1;
  let length = 0;
  while (length < most && lists.every((list) => list[length] === lists[0][length])) length++;
  return length;
}

// Returns a function from a name to its short form. Long names lose the start that they all share.
export function shortener(names) {
  const long = names.filter((name) => name.length > LONG);
  const families = Map.groupBy(long, (name) => words(name).slice(0, 2).join(""));
  const short = new Map();
  for (const family of families.values()) {
    const start = family.length > 1 ? sharedStart(family.map(words)) : 0;
    if (start) for (const name of family) short.set(name, `…${words(name).slice(start).join("")}`);
  }
  const unambiguous = new Set(short.values()).size === short.size;
  return (name) => (unambiguous && short.get(name)) || name;
}
