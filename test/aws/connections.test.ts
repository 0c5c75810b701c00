import { globSync, readFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { afterEach, describe, expect, onTestFinished, test, vi } from 'vitest';
import { autoScaling } from '../../lib/aws/auto-scaling.ts';
import { dynamoStore } from '../../lib/aws/dynamo-store.ts';
import { sqsQueue } from '../../lib/aws/sqs-queue.ts';
import { MINUTE, SECOND } from '../../lib/core/timing.ts';
import { listen } from '../../lib/local/servers/emulators.ts';
import { startRoute } from '../support/network.ts';
import { ROOT } from '../support/processes.ts';

afterEach(() => vi.useRealTimers());

const POOLED = 6;

/** Leaves a client with several idle connections, to a server that would keep them for ever. */
async function pooled(connect) {
  const waiting = [];
  const server = createServer({ keepAliveTimeout: 0 }, (request, response) => {
    waiting.push(() => response.end(request.headers['x-amz-target'] ? '{}' : ''));
    if (route.connections >= POOLED) for (const answer of waiting.splice(0)) answer();
  });
  const { url, stop } = await listen(server);
  onTestFinished(stop);
  const route = await startRoute(url, onTestFinished);
  const ask = connect({ endpoint: route.url, maxAttempts: 1 });
  await Promise.all(Array.from({ length: POOLED }, () => ask()));
  return { route, ask };
}

function table(client) {
  const store = dynamoStore({ table: 'fence', timeoutMs: 30 * SECOND, client });
  return (signal) => store.get(['arn'], signal);
}

function queue(client) {
  const jobs = sqsQueue(`${client.endpoint}/000000000000/jobs`, client);
  return () => jobs.hide({ receipt: 'r' }, 0);
}

function group(client) {
  const service = autoScaling(client);
  return () => service.protect('workers', ['i-1']);
}

/** Only the wall clock moves, as in hibernation. */
const freeze = (forMs) => vi.setSystemTime(Date.now() + forMs);

describe.each([
  ['DynamoDB', table],
  ['SQS', queue],
  ['Auto Scaling', group],
])('idle connections to %s', (_, connect) => {
  test('are used again after a short freeze', async () => {
    const { route, ask } = await pooled(connect);
    freeze(11 * SECOND);
    await Promise.all(Array.from({ length: POOLED }, () => ask()));
    expect(route.connections).toBe(POOLED);
  });

  test('are not tried after a long freeze', async () => {
    const { route, ask } = await pooled(connect);
    route.forgetConnections();
    freeze(2 * MINUTE);
    await ask();
    expect([route.deadEnds, route.connections]).toEqual([0, POOLED + 1]);
  });
});

test('once an idle connection has given no reply, those that were idle with it are not tried', async () => {
  const { route, ask } = await pooled(table);
  route.forgetConnections();
  const giveUp = new AbortController();
  const unanswered = ask(giveUp.signal);
  await expect.poll(() => route.deadEnds).toBe(1);
  giveUp.abort();
  await expect(unanswered).rejects.toThrow();
  await ask();
  expect([route.deadEnds, route.connections]).toEqual([1, POOLED + 1]);
});

test('every SDK client in lib/aws is made with the shared connections', () => {
  const made = globSync(`${ROOT}/lib/aws/*.ts`).flatMap(
    (file) => readFileSync(file, 'utf8').match(/new \w+Client\([^;]*/g) ?? [],
  );
  expect(made.length).toBeGreaterThan(0);
  expect(made.filter((source) => !source.includes('connections('))).toEqual([]);
});
