// Stands in for OpenClaw. Arguments: the plugin's folder, the home folder, and the command setting.
// Each line in names a hook and its arguments. Each line out is a result, or a line of the log.

import { createInterface } from "node:readline";
import { pathToFileURL } from "node:url";

const [folder, home, command] = process.argv.slice(2);
const say = (value) => console.log(JSON.stringify(value));

async function load(copy) {
  const hooks = {};
  const { default: plugin } = await import(`${pathToFileURL(`${folder}/index.js`)}?${copy}`);
  const logAt = (level) => [level, (message) => say({ level, message })];
  plugin.register({
    pluginConfig: { command },
    runtime: { state: { resolveStateDir: () => home } },
    logger: Object.fromEntries(["info", "warn", "error"].map(logAt)),
    registerService: ({ start, stop }) => Object.assign(hooks, { start, stop }),
    on: (name, handler) => Object.assign(hooks, { [name]: handler }),
  });
  return hooks;
}

// As in OpenClaw, the hooks around the model fire in another copy of the plugin.
const [full, discovery] = [await load("full"), await load("discovery")];
const dispatch = { dispatcher: { getQueuedCounts: () => ({}) } };

for await (const line of createInterface(process.stdin)) {
  const [name, event, context = dispatch] = JSON.parse(line);
  const started = performance.now();
  const result = await (name.startsWith("llm_") ? discovery : full)[name](event, context);
  say({ handled: result?.handled ?? false, ms: performance.now() - started });
}
