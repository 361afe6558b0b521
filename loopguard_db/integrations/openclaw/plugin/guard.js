// Asks the child about each message, and tells it what each turn cost.

import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { Child } from "./child.js";
import { Recent } from "./recent.js";
import { Senders } from "./senders.js";

export class Guard {
  #log;
  #child;
  #senders;
  #sendersFile;
  /** The newest admitted message of each bot in each session. */
  #admitted = new Recent();
  /** The message that each running turn answers. */
  #causes = new Recent();

  constructor({ command, home, log }) {
    this.#log = log;
    // Kept on disk for the messages that arrive after a restart, before the child has spoken.
    this.#sendersFile = join(home, "loopguard.senders.json");
    try {
      this.#senders = new Senders(JSON.parse(readFileSync(this.#sendersFile, "utf8")));
    } catch {
      this.#senders = new Senders({ bots: [], humans: [] });
    }
    const args = ["check", "--openclaw", home];
    this.#child = new Child({ command, args, log, onNotice: (notice) => this.#noticed(notice) });
  }

  /** Whether to answer a message. A person's is reported, but its verdict is not waited for. */
  async allows(event, session) {
    const senders = this.#senders;
    const answer = this.#child.ask(event);
    if (!senders.mayBeBot(event)) return true;
    const verdict = await answer;
    if (!verdict) return !senders.isSurelyBot(event);
    senders.learn(event, verdict);
    if (verdict.allowed) this.#admitted.set(JSON.stringify([session, event.sender]), event);
    return verdict.allowed;
  }

  /** OpenClaw names a turn's sender but not its message, so take that sender's newest. */
  startTurn({ runId, sessionKey, senderId }) {
    const cause = this.#admitted.get(JSON.stringify([sessionKey, senderId]));
    if (cause && !this.#causes.has(runId)) this.#causes.set(runId, cause);
  }

  /** A turn that is retried on another model ends more than once, and each cost is charged. */
  endTurn({ runId }, tokens) {
    const cause = this.#causes.get(runId);
    if (cause && tokens > 0) this.#child.ask({ ...cause, charge: tokens });
  }

  stop() {
    this.#child.stop();
  }

  #noticed({ level, message, senders }) {
    if (message) this.#log(level, message);
    if (!senders) return;
    this.#senders = new Senders(senders);
    try {
      writeFileSync(this.#sendersFile, JSON.stringify(senders));
    } catch (error) {
      this.#log("warn", `Cannot keep botSenders for the next start. ${error.message}`);
    }
  }
}
