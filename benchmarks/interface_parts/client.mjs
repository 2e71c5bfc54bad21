// The JavaScript SDK beside a bare fetch. clients.py runs this, and reads what it prints.
import assert from "node:assert";
import { json } from "node:stream/consumers";
import { Client } from "../../sdk/js/src/manyarms.js";

const { url, key, calls, events, offered } = await json(process.stdin);
const client = new Client(url, key, { timeoutMs: 30_000, queueSize: events });
let units = 0;

async function post(route, body) {
  const headers = { Authorization: `Bearer ${key}` };
  const options = { method: "POST", headers, body: JSON.stringify(body) };
  const reply = await fetch(`${url}/api/v1/${route}`, options);
  assert(reply.ok);
  return reply.json();
}

async function medians(ways) {
  const times = Object.fromEntries(Object.keys(ways).map((name) => [name, []]));
  for (let n = 0; n < calls; n++) {
    for (const [name, call] of Object.entries(ways)) {
      const began = performance.now();
      await call(`node-${units++}`);
      times[name].push(performance.now() - began);
    }
  }
  const median = ([name, taken]) => [name, taken.sort((a, b) => a - b)[calls >> 1]];
  return Object.fromEntries(Object.entries(times).map(median));
}

const assign = await medians({
  bare: (unit) => post("assign", { experiment: "ab", unit }),
  Client: (unit) => client.assign("ab", unit),
});
const slate = { candidates: offered, count: 3 };
const decide = await medians({
  bare: (unit) => post("decide", { experiment: "feed", unit, ...slate }),
  Client: (unit) => client.decide("feed", unit, slate),
});
const began = performance.now();
for (let n = 0; n < events; n++) client.track("click", `node-${n % calls}`);
assert(await client.close());
const track = ((performance.now() - began) / events) * 1000;
assert.deepEqual([client.stats.sent, client.stats.fallbacks], [events, 0]);
console.log(JSON.stringify({ assign, decide, track }));
