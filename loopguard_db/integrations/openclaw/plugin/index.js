// The entry point: connects OpenClaw's hooks to a guard. All the rules are in the child process.

import { toEvent } from "./events.js";
import { Guard } from "./guard.js";

// OpenClaw loads this module more than once, and fires different hooks in different copies.
const SHARED = Symbol.for("loopguard");

export default {
  id: "loopguard",

  register(api) {
    function guard() {
      globalThis[SHARED] ??= new Guard({
        command: api.pluginConfig?.command ?? "loopguard-db",
        home: api.runtime.state.resolveStateDir(),
        log: (level, message) => api.logger[level](`loopguard: ${message}`),
      });
      return globalThis[SHARED];
    }

    // The child takes a second or more to start, so it does not wait for the first message.
    api.registerService({
      id: "loopguard",
      start() {
        guard();
      },
      stop() {
        globalThis[SHARED]?.stop();
        delete globalThis[SHARED];
      },
    });

    api.on("reply_dispatch", async ({ ctx, sessionKey }, hook) => {
      const event = toEvent(ctx);
      if (!event || (await guard().allows(event, sessionKey))) return undefined;
      hook.recordProcessed?.("skipped", { reason: "loopguard" });
      hook.markIdle?.("message_completed");
      return { handled: true, queuedFinal: false, counts: hook.dispatcher.getQueuedCounts() };
    });

    api.on("llm_input", (_, turn) => guard().startTurn(turn));
    api.on("llm_output", ({ usage }, turn) => guard().endTurn(turn, tokens(usage)));
  },
};

function tokens(usage) {
  const { total, input = 0, output = 0, cacheRead = 0, cacheWrite = 0 } = usage ?? {};
  return total ?? input + output + cacheRead + cacheWrite;
}
