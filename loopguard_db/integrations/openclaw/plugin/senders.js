// Tells whose messages must wait for a verdict. A person's must not, but only the child knows who
// is one, since `botSenders` and `humanSenders` can differ from room to room. So the child sends
// every entry of both, wherever it stands, and its verdicts settle the senders that they cover.

import { Recent } from "./recent.js";

/** What is known of senders under one version of the settings. */
export class Senders {
  #bots;
  #humans;
  #guarded = new Recent();

  constructor({ bots, humans }) {
    this.#bots = matcher(bots);
    this.#humans = matcher(humans);
  }

  mayBeBot(event) {
    if (event.author !== "bot" && !this.#bots(event.sender)) return false;
    return this.#guarded.get(key(event)) ?? true;
  }

  /** Whether the message can be refused without a verdict, and without risk to a person's. */
  isSurelyBot(event) {
    return this.#guarded.get(key(event)) ?? (event.author === "bot" && !this.#humans(event.sender));
  }

  learn(event, { reason }) {
    this.#guarded.set(key(event), reason !== "human" && reason !== "disabled");
  }
}

function key({ channel, account, conversation, sender, author }) {
  return JSON.stringify([channel, account, conversation, sender, author]);
}

/** Gives a test for ids. In an entry, `*` stands for any run of characters. */
function matcher(entries) {
  const ids = new Set(entries);
  const patterns = entries.filter((entry) => entry.includes("*")).map((entry) => entry.split("*"));
  return (id) => ids.has(id) || patterns.some((parts) => matches(parts, id));
}

function matches(parts, id) {
  if (!id.startsWith(parts[0])) return false;
  let rest = id.slice(parts[0].length);
  for (const part of parts.slice(1, -1)) {
    if (!rest.includes(part)) return false;
    rest = rest.slice(rest.indexOf(part) + part.length);
  }
  return rest.endsWith(parts.at(-1));
}
