import { createServer } from 'node:http';
import { expect, onTestFinished, test } from 'vitest';
import { call } from '../../lib/aws/call.ts';
import { selfProtection } from '../../lib/aws/self-protection.ts';
import { messageOf } from '../../lib/core/errors.ts';
import { listen } from '../../lib/local/servers/emulators.ts';

/** AWS quotes a request's values in its errors, and they can be long. */
const buried = (reason) => `${'x'.repeat(2000)} ${reason} ${'y'.repeat(2000)}`;

async function refusedWith(reason) {
  const body = `<ErrorResponse><Error><Code>ValidationError</Code><Message>${buried(reason)}</Message></Error></ErrorResponse>`;
  const { url, stop } = await listen(createServer((_, response) => response.writeHead(400).end(body)));
  onTestFinished(stop);
  return selfProtection({ group: 'workers', instanceId: 'i-1', hook: 'drain' }, { endpoint: url });
}

test("Auto Scaling's expected refusals are recognised in a long text", async () => {
  expect(await (await refusedWith('The instance is not in InService')).set(true)).toBe(false);
  expect(await (await refusedWith('No active Lifecycle Action found')).hook.extend()).toBe(false);
});

test('a failed call is classed by its whole text, and keeps that text for its caller', async () => {
  const cause = Object.assign(new Error(buried('Signature expired')), { name: 'InvalidSignatureException' });
  const error = await call('A call', 60_000, () => Promise.reject(cause)).catch((thrown) => thrown);
  expect([error.fault, error.message.includes(cause.message)]).toEqual(['unavailable', true]);
});

test('a long message loses its middle in a log, since the reason and the advice come last', () => {
  const line = messageOf(new Error(`What failed: ${'x'.repeat(5000)} Check the role.`));
  expect(line).toMatch(/^What failed: x+ \.\.\. x+ Check the role\.$/);
  expect(line).toHaveLength(1000);
});
