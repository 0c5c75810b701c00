import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { loopbackEnvironment } from '../../lib/local/environment.ts';
import { LocalLambda } from '../../lib/local/lambda.ts';
import { finished, invoke } from '../support/cli.ts';
import { useCloud } from '../support/cloud.ts';
import { ROOT, scratchFolder } from '../support/processes.ts';

const EVENT = join(ROOT, 'test/fixtures/events/scale-in.json');
const PASTED = join(ROOT, 'test/fixtures/events/pasted-from-docs.txt');
const ECHO = join(ROOT, 'test/local/echo-bundle.mjs');
const scene = useCloud();

function bundleOf(source) {
  const path = join(scratchFolder(), 'index.mjs');
  writeFileSync(path, source);
  return path;
}

test('on a named table it says that it claims, and does, for an event as pasted from the docs', async () => {
  const cloud = await scene();
  const id = 'i-0a000000000000001';
  await cloud.seed([{ id }]);
  const before = await cloud.record(id);
  const args = [PASTED, '--table', cloud.table, '--account', before.arn.split(':')[4]];
  const { status, out, err } = await invoke(args, { env: cloud.environment(), cwd: scratchFolder() });
  expect([status, out]).toEqual([0, `{"InstanceIDs":["${id}"]}`]);
  expect(err).toMatch(/really claimed[\s\S]*"event":"policy-call"/);
  expect((await cloud.record(id)).claim).toMatchObject({ cause: 'SCALE_IN' });
});

test('a fault gives the empty answer and a failure, even with the logs turned off', async () => {
  const env = { ...(await scene()).environment(), POWERTOOLS_LOG_LEVEL: 'SILENT' };
  const { status, out, err } = await invoke([EVENT, '--table', 'absent', '--json'], { env });
  expect(JSON.parse(out)).toMatchObject({ answer: { InstanceIDs: [] }, summary: { returned: 0 } });
  expect([status, err]).toEqual([1, expect.stringContaining('idlefence: The call reported table-not-found.')]);
});

test('the handler gets the event from standard input, and a context', async () => {
  const { out } = await finished(['invoke', '-', '--bundle', ECHO, '--account', '111122223333'], { input: '{"a":1,}' });
  const functionArn = expect.stringMatching(/^arn:aws:lambda:us-east-1:111122223333:function:/);
  expect(JSON.parse(out)).toEqual({ event: { a: 1 }, functionArn, hasTime: true });
});

test.each([
  ['no table and no fleet', [EVENT], '', /idlefence local[\s\S]*bad-setting/, '{"InstanceIDs":[]}'],
  ['an event that is not one', ['-'], '{"Records": []}', /malformed-event/, '{"InstanceIDs":[]}'],
  ['a file that is not there', ['absent.json'], '', /absent.json cannot be read: ENOENT/, ''],
  ['over 6 MB', ['-'], ' '.repeat(6 * 1024 * 1024 + 1), /over Lambda's limit of 6 MB/, ''],
  ['control characters', ['-'], '\u009b2J', /invalid symbol at "\\u009b2J"/, ''],
  ['a wrong account', [EVENT, '--account', '12'], '', /--account must be 12 digits/, ''],
  ['a bundle that is not there', [EVENT, '--bundle', 'absent.mjs'], '', /absent.mjs does not exist/, ''],
])('%s is wrong input', async (_, args, input, message, out) => {
  const result = await finished(['invoke', ...args], { input, cwd: scratchFolder() });
  expect(result).toEqual({ status: 2, out, err: expect.stringMatching(message) });
  expect(result.err).not.toMatch(/^\s+at /m);
});

test.each([
  ['throws as it loads', 'throw new Error("no luck")', /no luck/],
  ['has no handler', 'export const other = 1', /exports no function named "handler"/],
  ['exits', 'export const handler = () => process.exit(0)', /process ended/],
])('a bundle that %s is a failure', async (_, source, message) => {
  const result = await finished(['invoke', EVENT, '--bundle', bundleOf(source)]);
  expect(result).toEqual({ status: 1, out: '', err: expect.stringMatching(message) });
});

test('a sandbox stays warm, and calls that overlap get one each', async () => {
  const bundle = bundleOf('export const handler = async (event) => { console.log(event); return process.pid; }');
  const lambda = new LocalLambda({ env: loopbackEnvironment(), bundle });
  onTestFinished(() => lambda.stop());
  const first = await lambda.invoke('one');
  const [warm, cold] = await Promise.all([lambda.invoke('two'), lambda.invoke('three')]);
  expect([first.logs, warm.logs, cold.logs]).toEqual([['one'], ['two'], ['three']]);
  expect(warm.answer).toBe(first.answer);
  expect(cold.answer).not.toBe(first.answer);
});

test.each(['demo', 'local', 'invoke'])('%s --help has an example and --json', async (name) => {
  const { status, out } = await finished([name, '--help']);
  expect([status, out]).toEqual([0, expect.stringMatching(new RegExp(`--json[^]*Example:\n  idlefence ${name}`))]);
});
