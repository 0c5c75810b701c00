import { afterAll, beforeAll, expect, test } from 'vitest';
import { finished, idlefence, invoke } from '../support/cli.ts';
import { scratchFolder } from '../support/processes.ts';

const cleanUps = [];
const whenDone = (step) => cleanUps.unshift(step);
let cwd;
let facts;
const run = (...args) => finished(args, { cwd, whenDone });
const json = async (...args) => {
  const { status, out } = await run(...args, '--json');
  return { status, ...JSON.parse(out) };
};

beforeAll(async () => {
  cwd = scratchFolder(whenDone);
  const local = idlefence(['local', '--json', '--idle', '1', '--busy', '1'], { cwd, whenDone });
  facts = JSON.parse(await local.printed(/^{/));
});
afterAll(async () => {
  for (const step of cleanUps) await step();
});

test('a paused local fleet gives the built policy nothing, until it is resumed', async () => {
  expect(await json('pause')).toMatchObject({ status: 0, paused: true, changed: true });
  const { out } = await invoke([facts.events.SCALE_IN], { cwd, whenDone });
  expect(JSON.parse(out)).toEqual({ InstanceIDs: [] });
  expect(await run('resume')).toMatchObject({ status: 0, out: 'local-fleet is resumed.' });
});

test('a wait for an endless job shows progress and times out, and the drain can be undone', async () => {
  const waited = await run('drain', facts.instances[0].id, '--wait', '--timeout', '1s');
  expect(waited).toMatchObject({ status: 3, err: expect.stringContaining('1 draining. Jobs to wait for: 1.') });
  expect(await json('drain', '--all', '--undo')).toMatchObject({ status: 0, changed: 1 });
});

test('an idle instance is replaced, and a busy one by force only after a yes', async () => {
  const [busy, idle] = facts.instances.map(({ id }) => id);
  expect(await json('replace', idle)).toMatchObject({ status: 0, instances: [{ id: idle, state: 'terminated' }] });
  const unasked = await run('replace', busy, '--force');
  expect(unasked.status).toBe(2);
  expect(unasked.err).toMatch(/In local-fleet, .*KILLS[\s\S]*Jobs known to be there now: 1\.[\s\S]*Give --yes/);
  const forced = await run('replace', busy, '--force', '--yes');
  expect(forced).toMatchObject({
    status: 0,
    out: expect.stringContaining(`In local-fleet:\n  1 terminated (jobs killed: 1): ${busy}`),
  });
});

test('a roll-out is previewed, started, watched, paused and cancelled', async () => {
  expect(await run('replace', '--outdated')).toMatchObject({
    status: 0,
    out: expect.stringContaining('No instance is outdated'),
  });
  expect(await json('replace', '--all', '--surge', '100%', '--dry-run')).toMatchObject({
    outcome: 'dry-run',
    surge: '100%',
  });
  expect(await json('replace', '--all', '--timeout', '1s')).toMatchObject({
    status: 3,
    rollout: { state: 'running', surge: '25%' },
  });
  expect(await json('replace', '--pause')).toMatchObject({ status: 0, rollout: { paused: true } });
  expect(await json('replace', '--cancel')).toMatchObject({ status: 0, rollout: { state: 'cancelled' } });
});

test.each([
  [['replace'], 'Give instance ids, or --outdated or --all'],
  [['replace', '--outdated', '--surge', '0'], '--surge must be a count such as 3'],
  [['replace', 'i-a', '--dry-run'], '--dry-run is for a roll-out'],
  [['replace', '--outdated', '--force'], '--force needs instance ids'],
  [['drain'], 'Give either instance ids or --all.'],
  [['drain', 'i-typo'], 'Not in the group local-fleet: i-typo.'],
  [['replace', 'i-a', '--at-once', '0'], '--at-once must be a whole number'],
  [['replace', '\u001b[2J'], 'but is "\\u001b[2J"'],
])('%j is wrong input', async (args, problem) => {
  expect(await run(...args)).toMatchObject({ status: 2, out: '', err: expect.stringContaining(problem) });
});
