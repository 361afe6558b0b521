// Keeps `loopguard-db check` running. It answers each line on its standard output, in order, and
// sends notices on its standard error. It exits when its input closes, so it cannot outlive us.

import { spawn } from "node:child_process";
import { createInterface } from "node:readline";

const FIRST_ANSWER_MS = 30_000;
const ANSWER_MS = 10_000;
const RETRY_MS = 5_000;
// A line that two children in a row died on may be what kills them.
const MAX_SENDS = 2;

export class Child {
  #options;
  #process;
  #ready = false;
  #stopped = false;
  #unanswered = [];
  #watchdog;
  #patience;
  #lastFailure;

  /** Starts `command` with `args`. Each of its notices goes to `onNotice`. */
  constructor({ command, args, log, onNotice }) {
    this.#options = { command, args, log, onNotice };
    this.#start();
  }

  /** Sends one line. Gives the answer, or undefined if there is none to be had. Never rejects. */
  ask(fields) {
    return new Promise((resolve) => {
      if (!this.#process || this.#stopped) resolve(undefined);
      else this.#send({ line: `${JSON.stringify(fields)}\n`, resolve, sends: 0 });
    });
  }

  /** Lets the child finish what it was sent, and exit. */
  stop() {
    this.#stopped = true;
    this.#process?.stdin.end();
  }

  #start() {
    if (this.#stopped) return;
    const { command, args } = this.#options;
    this.#ready = false;
    this.#patience = FIRST_ANSWER_MS;
    let child;
    try {
      // Detached, so that Ctrl-C reaches the gateway alone, which then stops the child in order.
      child = spawn(command, args, { detached: process.platform !== "win32" });
    } catch (error) {
      this.#ended(error.message);
      return;
    }
    if (!child.pid) {
      child.on("error", (error) => this.#ended(error.message));
      return;
    }
    this.#process = child;
    child.on("close", (code, signal) => this.#ended(signal ?? `exit status ${code}`));
    child.stdin.on("error", () => {}); // A broken pipe is followed by "close".
    createInterface(child.stdout).on("line", (line) => this.#answered(line));
    createInterface(child.stderr).on("line", (line) => this.#noticed(line));
    for (const handle of [child, ...child.stdio]) handle.unref();
  }

  #send(question) {
    question.sends += 1;
    if (this.#unanswered.push(question) === 1) this.#watch();
    this.#process.stdin.write(question.line);
  }

  #answered(line) {
    const answer = parse(line);
    if (!answer) {
      this.#options.log("warn", line); // From a wrapper script, say. It answers nothing.
      return;
    }
    if (answer.error) this.#options.log("error", `A message was not judged. ${answer.error}`);
    this.#unanswered.shift()?.resolve(answer.error ? undefined : answer);
    this.#patience = ANSWER_MS;
    this.#watch();
  }

  #noticed(line) {
    const notice = parse(line);
    if (notice?.senders) {
      this.#ready = true;
      this.#lastFailure = undefined;
    }
    if (notice) this.#options.onNotice(notice);
    else if (line.trim() && !this.#lastFailure) this.#options.log("error", line);
  }

  /** Kills a child that owes an answer for too long, so that a new one takes over. */
  #watch() {
    clearTimeout(this.#watchdog);
    if (this.#unanswered.length === 0) return;
    const child = this.#process;
    const kill = () => {
      child.kill("SIGKILL");
      // Under a wrapper script, the real program holds these open, and "close" would not come.
      for (const pipe of child.stdio) pipe.destroy();
    };
    this.#watchdog = setTimeout(kill, this.#patience);
  }

  #ended(cause) {
    const { command, log } = this.#options;
    const unanswered = this.#unanswered.splice(0);
    clearTimeout(this.#watchdog);
    this.#process = undefined;
    if (this.#ready && !this.#stopped) {
      log("warn", `${command} ended (${cause}). Starting it again.`);
      this.#start();
    } else if (!this.#stopped) {
      if (cause !== this.#lastFailure) {
        log(
          "error",
          `Cannot run ${command} (${cause}). Bots' messages are refused until it runs. Put it on ` +
            "the gateway's PATH, or set plugins.entries.loopguard.config.command to its path.",
        );
      }
      this.#lastFailure = cause;
      setTimeout(() => this.#start(), RETRY_MS).unref();
    }
    for (const question of unanswered) {
      if (this.#process && question.sends < MAX_SENDS) this.#send(question);
      else question.resolve(undefined);
    }
  }
}

function parse(line) {
  try {
    return line.startsWith("{") ? JSON.parse(line) : undefined;
  } catch {
    return undefined;
  }
}
