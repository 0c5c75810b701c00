// The agent's real socket and client, in front of a hold keeper in virtual time.

import { once } from 'node:events';
import { statSync } from 'node:fs';
import { request } from 'node:http';
import { join } from 'node:path';
import { json } from 'node:stream/consumers';
import { expect, onTestFinished, test, vi } from 'vitest';
import { ClientHolds } from '../../../lib/fence/client-holds.ts';
import { TableHoldKeeper } from '../../../lib/fence/table-hold-keeper.ts';
import { withClaim } from '../../../lib/fence/transitions.ts';
import { agentApi } from '../../../lib/host/agent/api.ts';
import { AgentClient } from '../../../lib/host/agent/client.ts';
import { ClientJobs } from '../../../lib/host/agent/client-jobs.ts';
import { ClientSlots, SLOTS_LAST_MS } from '../../../lib/host/agent/client-slots.ts';
import { HeldCommand } from '../../../lib/host/agent/hold-command.ts';
import { acquireHold } from '../../../lib/host/agent/hook-holds.ts';
import { LONGEST_WAIT_MS } from '../../../lib/host/agent/protocol.ts';
import { listenPrivately } from '../../../lib/host/agent/socket.ts';
import { thisHost } from '../../../lib/host/proof/this-host.ts';
import { InstanceWatch } from '../../../lib/worker/instance-watch.ts';
import { JobStats } from '../../../lib/worker/job-stats.ts';
import { eventually, scratchFolder } from '../../support/processes.ts';
import { identityOf } from '../../support/records.ts';
import { world } from '../../support/world.ts';

const USER = statSync('/proc/self').uid;

async function startAgent({ uid = USER, targetState = 'InService' } = {}) {
  const w = world();
  const real = thisHost(new Set(), false);
  const host = { ...real, describe: () => ({ ...real.describe(), uid }) };
  const services = { ...w, store: w.table, host, log() {}, metadata: { targetState: async () => targetState } };
  const instance = new InstanceWatch(services);
  await instance.start(5000);
  const settings = { identity: identityOf('i-1'), holdId: 'agent', source: 'agent', heartbeatMs: 20_000 };
  const keeper = new TableHoldKeeper(services, settings, instance);
  keeper.clientJobs = new ClientJobs(new JobStats(services, settings), w.clock);
  await keeper.start();

  const waits = new Set();
  function after(delayMs, action) {
    const wait = { delayMs };
    const cancel = w.clock.after(delayMs, action);
    waits.add(wait);
    return () => cancel(waits.delete(wait));
  }
  const socket = join(scratchFolder(), 'agent.sock');
  const slots = new ClientSlots(w.clock);
  const server = await listenPrivately(
    socket,
    undefined,
    agentApi(keeper, new ClientHolds(keeper, services), keeper.clientJobs, slots, {
      ...services,
      clock: { after },
    }),
  );
  onTestFinished(() => void server.close().closeAllConnections());
  async function send(method, path, body) {
    const [response] = await once(request({ socketPath: socket, method, path }).end(body), 'response');
    return [response.statusCode, (await json(response)).error];
  }
  return { w, send, server, socket, waits, slots, client: new AgentClient(socket) };
}

test('a client that watches the state leaves no timer when the agent hangs up', async () => {
  const { server, client, waits } = await startAgent();
  const watching = client.state('open', new AbortController().signal);
  await eventually(() => waits.size > 0);
  expect([...waits]).toEqual([{ delayMs: LONGEST_WAIT_MS }]);
  server.closeAllConnections();
  await watching;
  await eventually(() => waits.size === 0);
});

test.each([
  ['its own user', USER, true],
  ['root', 0, true],
  ['another user', USER + 1, false],
])("a hold names its client's user, and an agent that runs as %s says whether it sees it", async (_, uid, watched) => {
  const { w, client } = await startAgent({ uid });
  expect(await client.hold('a', {})).toMatchObject({ status: 200, watched });
  expect(w.record('i-1').holds['guest-a'].uid).toBe(USER);
});

test('a hold shows job timings only once it has reported, and they count from its start', async () => {
  const { w, send, client } = await startAgent();
  await client.hold('a', {});
  const startedAt = w.clock.now();
  await w.advance(60_000);
  expect(w.record('i-1').holds['guest-a'].outlook).toBeUndefined();
  expect(await send('POST', '/holds/a/report', '{"progress":0.25}')).toEqual([200, undefined]);
  await w.advance(20_000);
  expect(w.record('i-1').holds['guest-a'].outlook).toMatchObject({
    jobs: 1,
    oldestStart: startedAt,
    endsAt: startedAt + 240_000,
  });
});

test.each([
  ['a', '{"progress":50}', 400, "The report's progress must be a number from 0 to 1, but has 50."],
  ['a', '{"progress"', 400, expect.stringMatching(/^The body: Invalid JSON/)],
  ['b', '{}', 404, 'There is no hold b.'],
])('a report for the hold %s of %s is refused, and changes no hold', async (id, body, ...reply) => {
  const { w, send, client } = await startAgent();
  await client.hold('a', {});
  expect(await send('POST', `/holds/${id}/report`, body)).toEqual(reply);
  await w.advance(20_000);
  expect(Object.entries(w.record('i-1').holds).map(([key, { outlook }]) => [key, outlook])).toEqual([
    ['guest-a', undefined],
  ]);
});

test("clients' slots are unknown at first, then add up, and lapse unless they are repeated", async () => {
  const { w, send, slots } = await startAgent();
  const totals = [slots.report];
  for (const [id, count] of [
    ['a', 4],
    ['b', 2],
    ['a', 3],
  ]) {
    expect(await send('PUT', `/slots/${id}`, JSON.stringify({ count }))).toEqual([200, undefined]);
    totals.push(slots.report.count);
    await w.advance(SLOTS_LAST_MS / 3);
  }
  await w.advance(SLOTS_LAST_MS / 3);
  totals.push(slots.report.count);
  await w.advance(SLOTS_LAST_MS / 3);
  expect([...totals, slots.report.count]).toEqual([undefined, 4, 6, 5, 3, 0]);
});

test('the report names each set of queues that some client has slots for', async () => {
  const { send, slots } = await startAgent();
  const clients = { a: [2, 'render'], b: [2, 'render'], c: [8, 'mail'], d: [0, 'stopping'], e: [1] };
  for (const [id, [count, queueSet]] of Object.entries(clients))
    await send('PUT', `/slots/${id}`, JSON.stringify({ count, queueSet }));
  expect(slots.report).toEqual({ count: 13, queueSets: ['render', 'mail', ''] });
});

test.each(['{"count":-1}', '{"count":1.5}', '{"count":"4"}', '{"count":1001}', '{}'])(
  'the slots %s are refused',
  async (body) => {
    const { send, slots } = await startAgent();
    expect([await send('PUT', '/slots/a', body), slots.report]).toEqual([
      [400, expect.stringMatching(/^count: /)],
      undefined,
    ]);
  },
);

test('acquire keeps no hold for a process that the agent cannot see', async () => {
  const { w, socket } = await startAgent({ uid: USER + 1 });
  const acquiring = acquireHold('a', { pid: process.pid }, { socket, clock: w.clock });
  let outcome;
  void acquiring.then((result) => (outcome = result));
  await eventually(() => w.advance(10).then(() => outcome));
  expect(outcome).toMatchObject({ exitStatus: 69, message: expect.stringContaining('cannot see') });
  expect(w.record('i-1').holds).toEqual({});
});

test("a release in another user's name is refused", async () => {
  const { w, client } = await startAgent();
  await client.hold('a', {});
  const user = vi.spyOn(process, 'geteuid').mockReturnValue(USER + 1);
  onTestFinished(() => user.mockRestore());
  expect(await client.release('a')).toEqual({ status: 403, error: 'The hold a belongs to another user.' });
  expect(Object.keys(w.record('i-1').holds)).toEqual(['guest-a']);
});

test('a service on a claimed instance that is terminating asks for one hold, and then only watches', async () => {
  const { w, server, socket, waits } = await startAgent({ targetState: 'Terminated' });
  await w.change('i-1', (record) => withClaim(record, { id: 'c', cause: 'SCALE_IN', leaseMs: 1e6 }, w.clock.now()));
  const methods = [];
  server.on('request', ({ method }) => methods.push(method));
  const on = vi.spyOn(process, 'on').mockReturnValue(process);
  const service = new HeldCommand(['true'], { ...w, socket, despiteCordon: false, stopSignal: 'SIGTERM', log() {} });
  const [, terminate] = on.mock.calls.find(([signal]) => signal === 'SIGTERM');
  on.mockRestore();
  const served = service.serve();
  await eventually(() => w.advance(250).then(() => waits.size > 0 || methods.length > 3));
  terminate();
  expect([await served, methods]).toEqual([0, ['PUT', 'GET', 'GET']]);
});
