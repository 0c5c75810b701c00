import { once } from 'node:events';
import { createServer } from 'node:http';
import { json } from 'node:stream/consumers';
import { expect, onTestFinished, test } from 'vitest';
import { dynamoStore } from '../../lib/aws/dynamo-store.ts';
import { listen } from '../../lib/local/servers/emulators.ts';

/** A table whose server answers only when a test tells it to. */
async function silentTable() {
  const server = createServer();
  const { url, stop } = await listen(server);
  onTestFinished(stop);
  const store = dynamoStore({ table: 'fence', timeoutMs: 60_000, client: { endpoint: url } });
  async function ask(arn) {
    const cancel = new AbortController();
    const arrived = once(server, 'request');
    const reply = store.get([arn], cancel.signal);
    const [request, response] = await arrived;
    return { cancel, reply, request, response, body: await json(request) };
  }
  return ask;
}

test('cancelling a request closes its connection, and no other', async () => {
  const ask = await silentTable();
  const [first, second, third] = [await ask('a'), await ask('b'), await ask('c')];
  const closed = once(second.response, 'close');
  second.cancel.abort();
  await expect(second.reply).rejects.toThrow(/cancelled/);
  await closed;
  for (const { response } of [first, third]) response.end('{}');
  expect([await first.reply, await third.reply]).toEqual([[{ kind: 'absent' }], [{ kind: 'absent' }]]);
});

test('a request carries nothing over from those before it', async () => {
  const ask = await silentTable();
  const seen = [];
  for (const arn of 'abcdef') {
    const { request, response, reply, body } = await ask(arn);
    seen.push([body.RequestItems.fence.Keys, request.headers['user-agent'], request.headers['x-amz-user-agent']]);
    response.end('{}');
    await reply;
  }
  expect(seen).toEqual([...'abcdef'].map((arn) => [[{ arn: { S: arn } }], seen[0][1], seen[0][2]]));
});
