import { existsSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { join } from 'node:path';
import { parseEnv } from 'node:util';
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { CAUSES } from '../../lib/core/names.ts';
import { listen } from '../../lib/local/servers/emulators.ts';
import { finished, idlefence, invoke, usersOwnSettings } from '../support/cli.ts';
import { eventually, scratchFolder } from '../support/processes.ts';

async function startLocal(args, options) {
  const local = idlefence(['local', '--json', ...args], options);
  return { ...local, facts: JSON.parse(await local.printed(/^{/)) };
}

describe('a local fleet', () => {
  const cleanUps = [];
  const whenDone = (step) => cleanUps.unshift(step);
  let cwd;
  let user;
  let local;
  const idle = () => local.facts.instances.filter(({ state }) => state === 'idle').map(({ id }) => id);
  const answerOf = ({ out }) => JSON.parse(out).InstanceIDs.sort();

  beforeAll(async () => {
    cwd = scratchFolder(whenDone);
    user = await usersOwnSettings(whenDone);
    const args = ['--idle', '2', '--busy', '2', '--lift-claims-after', '1s'];
    local = await startLocal(args, { cwd, whenDone, env: user.env });
  });
  afterAll(async () => {
    for (const step of cleanUps) await step();
  });

  test('has the instances that were asked for, and serves on loopback', () => {
    expect(local.facts.instances.map(({ state }) => state)).toEqual(['busy', 'busy', 'idle', 'idle']);
    for (const url of Object.values(local.facts.endpoints)) expect(new URL(url).hostname).toBe('127.0.0.1');
  });

  test.each(CAUSES)('answers its %s event with the idle ones, whatever its user has exported', async (cause) => {
    const path = local.facts.events[cause];
    expect(JSON.parse(readFileSync(join(cwd, path), 'utf8')).Cause).toBe(cause);
    const result = await invoke([path], { cwd, env: user.env });
    expect([result.status, answerOf(result), user.requests]).toEqual([0, idle().sort(), []]);
  });

  test('lets its user try rules through IDLEFENCE_POLICY', async () => {
    const env = { IDLEFENCE_POLICY: '{"keep":[["minimumAge","1d"]]}' };
    const { answer, summary } = JSON.parse((await invoke([local.facts.events.SCALE_IN, '--json'], { cwd, env })).out);
    expect([answer.InstanceIDs, summary.kept['minimum-age'].count]).toEqual([[], 4]);
  });

  test('lifts a claim, so that it can be asked without end, from any folder', async () => {
    const ask = () => invoke([join(cwd, local.facts.events.SCALE_IN), '--json'], { cwd: scratchFolder() });
    await ask();
    const { summary } = await eventually(async () => {
      const result = JSON.parse((await ask()).out);
      return !result.summary.chosen['already-claimed'] && result;
    });
    expect([summary.returned, summary.kept.busy.count]).toEqual([2, 2]);
  });

  test("takes its user's own worker on the spare instance", async () => {
    const { id, event, settingsFile } = local.facts.spare;
    expect(answerOf(await invoke([event], { cwd }))).toEqual([]);
    const env = parseEnv(readFileSync(join(cwd, settingsFile), 'utf8').replace(/^unset .*/, ''));
    const worker = idlefence(['run', '--', 'sh', '-c', 'cat; echo'], { env });
    await worker.logged('job-done', 3);
    await eventually(async () => answerOf(await invoke([event], { cwd })).includes(id));
    expect(worker.out.sort()).toEqual(['{"sample":1}', '{"sample":2}', '{"sample":3}']);
  });

  test('keeps its folder from a second one', async () => {
    const { status, err } = await finished(['local'], { cwd });
    expect([status, err]).toEqual([2, expect.stringContaining('A fleet is running in .idlefence already')]);
    expect(existsSync(join(cwd, local.facts.stateFile))).toBe(true);
  });

  test('ends its processes and removes its files at Ctrl-C', async () => {
    local.child.kill('SIGINT');
    expect(await local.closed).toBe(0);
    expect(readdirSync(cwd)).toEqual([]);
    await eventually(() => local.family().length === 0);
  });
});

test('a fleet that is killed leaves no process, and nothing that misleads `invoke` or the next fleet', async () => {
  const cwd = scratchFolder();
  const local = await startLocal(['--idle', '0', '--busy', '1'], { cwd });
  local.child.kill('SIGKILL');
  await local.closed;
  await eventually(() => local.family().length === 0);
  expect((await invoke([local.facts.events.SCALE_IN], { cwd })).err).toContain('No local fleet is running');

  const next = idlefence(['local', '--idle', '1', '--busy', '0'], { cwd });
  await next.printed(/^Ctrl-C/);
  expect(next.out).toContain('  idlefence invoke .idlefence/event.json');
});

test('a busy instance that the policy cordons is shown so, and its cordon is lifted', async () => {
  const cwd = scratchFolder();
  const local = await startLocal(['--idle', '0', '--busy', '1', '--lift-claims-after', '2s'], { cwd });
  const states = () => local.err.map((line) => line.split(' ').at(-1));
  await eventually(async () => (await invoke([local.facts.events.SCALE_IN], { cwd })) && states().includes('cordoned'));
  await eventually(() => states().at(-1) === 'busy');
});

test("a file of the user's own is never overwritten", async () => {
  const cwd = scratchFolder();
  writeFileSync(join(cwd, 'event.json'), 'mine');
  const { status, err } = await finished(['local', '--dir', '.'], { cwd });
  expect([status, err]).toEqual([2, expect.stringContaining('event.json is in the way')]);
  expect([readdirSync(cwd), readFileSync(join(cwd, 'event.json'), 'utf8')]).toEqual([['event.json'], 'mine']);
});

test('a port that is taken is named', async () => {
  const server = await listen(createServer());
  onTestFinished(server.stop);
  const { port } = new URL(server.url);
  const { status, err } = await finished(['local', '--dynamodb-port', port], { cwd: scratchFolder() });
  expect([status, err]).toEqual([2, expect.stringMatching(`cannot listen on port ${port}: .*EADDRINUSE`)]);
});

test.each([
  [['--idle', '13'], /--idle must be a whole number from 0 to 12, but is "13"/],
  [['--idle', '0', '--busy', '0'], /leaves no fleet/],
  [['--lift-claims-after', '20'], /--lift-claims-after must be a number with a unit/],
])('local %j is refused', async (args, message) => {
  expect(await finished(['local', ...args])).toEqual({ status: 2, out: '', err: expect.stringMatching(message) });
});
