import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { autoScaling } from '../../lib/aws/auto-scaling.ts';
import { finished, idlefence, usersOwnSettings } from '../support/cli.ts';
import { eventually, scratchFolder } from '../support/processes.ts';

const cleanUps = [];
const whenDone = (step) => cleanUps.unshift(step);
let cwd;
let user;
let facts;
let busy;
let idle;

async function ask(...args) {
  const { status, out } = await finished([...args, '--json'], { cwd, env: user.env });
  return { status, ...JSON.parse(out) };
}

beforeAll(async () => {
  cwd = scratchFolder(whenDone);
  user = await usersOwnSettings(whenDone);
  const local = idlefence(['local', '--json', '--idle', '1', '--busy', '1'], { cwd, whenDone });
  facts = JSON.parse(await local.printed(/^{/));
  [busy, idle] = facts.instances.map(({ id }) => id);
});
afterAll(async () => {
  for (const step of cleanUps) await step();
});

test("operators' commands find the local fleet, and nothing that their user has exported", async () => {
  writeFileSync(join(cwd, 'rules.mjs'), "export const rules = { keep: [{ name: 'mine', keep: () => true }] };");
  const env = { IDLEFENCE_POLICY: '{"keep":[["minimumAge","1d"]]}' };
  const [status, held, ruled, doctor] = await Promise.all([
    ask('status', '--state', 'idle'),
    ask('explain', busy),
    finished(['explain', idle, '--rules', 'rules.mjs'], { cwd, env }),
    ask('doctor'),
  ]);
  expect(status).toMatchObject({ status: 0, counts: { idle: 1, busy: 1 }, instances: [{ id: idle }] });
  expect(held).toMatchObject({ status: 0, verdict: 'kept', rules: { source: 'function' } });
  expect(ruled.out).toMatch(/The rule mine keeps it.*Rules +keep mine, minimum-age/s);
  const notOk = doctor.checks.filter(({ result }) => result !== 'ok');
  expect([doctor.status, notOk]).toMatchObject([0, ['scaling', 'alarms'].map((name) => ({ name, result: 'skipped' }))]);
  expect(user.requests).toEqual([]);
});

test('a flag that names another group wins over the local fleet', async () => {
  const { status, err } = await finished(['status', '--group', 'workers', '--table', 'fence'], { cwd });
  expect([status, err]).toEqual([1, expect.stringContaining('127.0.0.1:9')]);
});

test('a local fleet that has died does not give way to what its user has exported', async () => {
  const dead = scratchFolder();
  const state = JSON.parse(readFileSync(join(cwd, '.idlefence/fleet.json'), 'utf8'));
  mkdirSync(join(dead, '.idlefence'));
  writeFileSync(join(dead, '.idlefence/fleet.json'), JSON.stringify({ ...state, pid: 2 ** 30 }));
  const env = { IDLEFENCE_GROUP: 'production', IDLEFENCE_TABLE: 'production' };
  const { status, err } = await finished(['drain', '--all'], { cwd: dead, env });
  expect([status, err]).toEqual([2, expect.stringContaining('The local fleet in .idlefence has died.')]);
});

test('doctor fails and a pause warns once the policy is detached, until it is attached again', async () => {
  expect(await ask('detach', '--yes')).toMatchObject({ outcome: 'changed' });
  expect(await ask('doctor')).toMatchObject({ status: 1, faults: 1 });
  expect((await finished(['pause'], { cwd })).out).toContain('STILL scales it in');
  expect(await ask('resume')).toMatchObject({ changed: true, guarded: false });
  expect(await ask('attach', '--yes')).toMatchObject({ outcome: 'changed' });
});

test('a watch from another folder sees a replacement, and ends when nobody reads it', async () => {
  const args = ['status', '--interval', '1s', '--json', '--dir', join(cwd, '.idlefence')];
  const watch = idlefence(args, { cwd: scratchFolder() });
  await watch.printed(new RegExp(idle));
  await autoScaling({ endpoint: facts.endpoints.autoScaling }).terminate({ instanceId: idle });
  await eventually(() => {
    const { counts, instances } = JSON.parse(watch.out.at(-1));
    return counts.idle === 1 && instances.every(({ id }) => id !== idle);
  });
  expect(readFileSync(join(cwd, facts.events.SCALE_IN), 'utf8')).not.toContain(idle);
  watch.child.stdout.destroy();
  expect(await watch.exited).toBe(0);
});
