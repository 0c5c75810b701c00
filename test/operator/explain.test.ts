import { expect, test, vi } from 'vitest';
import { explanationText } from '../../lib/cli/commands/explain.ts';
import { ServiceError } from '../../lib/core/errors.ts';
import { MINUTE } from '../../lib/core/timing.ts';
import { deployedRules } from '../../lib/operator/deployed-rules.ts';
import { explain } from '../../lib/operator/explain.ts';
import { answerEvent } from '../../lib/policy/call.ts';
import { labelled, newestInstance } from '../../lib/policy/rules/built-in.ts';
import { readPolicySettings, writePolicyVariable } from '../../lib/policy/settings.ts';
import { observed } from '../support/observed-fleet.ts';
import { HOOK } from '../support/reconciled-fleet.ts';
import { holdOf } from '../support/records.ts';

async function ask(s, index, { rules = {}, cause, group } = {}) {
  return explain(
    await s.described(group),
    { id: s.ids[index], settings: readPolicySettings(rules), cause },
    s.observer,
  );
}
const gist = ({ verdict, reasons }) => [verdict, ...reasons.map(({ reason }) => reason)].join(' ');
const label = (values) => () => ({ labels: { w: { values, silentAt: Number.MAX_SAFE_INTEGER } } });

test.each([
  ['idle', 'free not-asked'],
  ['busy', 'kept busy'],
  ['claimed', 'free not-asked claimed'],
  ['silent', 'kept silent'],
  ['unknown', 'kept unknown'],
  ['orphaned', 'kept orphaned-hold'],
])('an instance that is %s, in a group at its desired capacity: %s', async (state, expected) => {
  expect(gist(await ask(await observed([state, 'idle']), 0))).toBe(expected);
});

test('tells of a failing worker, and of the age of a job that reports progress', async () => {
  const s = await observed(['busy']);
  const now = s.time.clock.now();
  const outlook = { starts: [], oldestStart: now - 40 * MINUTE, endsAt: now + MINUTE, lengthsMs: [] };
  await s.edit(s.ids[0], () => ({ holds: { h: holdOf({ outlook }) } }));
  await s.fail(s.ids[0], now);
  const told = await ask(s, 0);
  expect(gist(told)).toBe('kept busy failing');
  const text = explanationText(told, { source: 'function', keep: [], prefer: [] });
  expect(text).toMatch(new RegExp(`idlefence replace ${s.ids[0]}.*running for 40m`, 's'));
});

test.each([3, 6, 9])('predicts the real call in a scale-in by %i, and writes nothing', async (wanted) => {
  const s = await observed(['idle', 'busy', 'idle', 'silent'].flatMap((state) => [state, state, state]));
  for (const [index, id] of s.ids.entries()) await s.edit(id, () => ({ launchedAt: index }));
  s.group.setDesiredCapacity(12 - wanted);
  const rules = { prefer: [newestInstance()] };
  const before = s.ids.map(s.recordOf);
  const told = await Promise.all(s.ids.map((_, index) => ask(s, index, { rules })));
  expect(s.ids.map(s.recordOf)).toEqual(before);

  const setUp = () => ({ settings: readPolicySettings(rules), store: s.store });
  const real = await answerEvent(s.group.sampleEvent('SCALE_IN', wanted), s.time, setUp);
  const idsWhere = (matches) => new Set(told.filter(matches).map(({ id }) => id));
  expect(idsWhere(({ verdict }) => verdict === 'would-go')).toEqual(new Set(real.chosen.keys()));
  expect(idsWhere(({ reasons }) => reasons[0].message.includes('would cordon'))).toEqual(new Set(real.cordoned));
  expect([real.chosen.size, real.cordoned.length]).toEqual([Math.min(6, wanted), Math.max(0, wanted - 6)]);
  expect(told[0].demand).toEqual({ cause: 'SCALE_IN', capacity: wanted });
});

test('names the rule that keeps an instance, the cause that it is asked with, and a rule that fails', async () => {
  const s = await observed(['idle', 'idle']);
  await s.edit(s.ids[0], label({ pinned: '' }));
  const refresh = { name: 'no-refresh', keep: (_, { cause }) => cause === 'INSTANCE_REFRESH' };
  const rules = { keep: [labelled('pinned'), refresh] };
  expect(gist(await ask(s, 0, { rules }))).toBe('kept labelled:pinned');
  expect(gist(await ask(s, 1, { rules }))).toBe('free not-asked');
  expect(gist(await ask(s, 1, { rules, cause: 'INSTANCE_REFRESH' }))).toBe('kept no-refresh');
  const broken = await ask(s, 1, { rules: { keep: [{ name: 'broken', keep: () => 'yes' }] } });
  expect(broken.reasons[0].message).toContain('must return true or false');
});

test('gives an orphaned hold as the reason, even beside a live one', async () => {
  const s = await observed(['busy']);
  await s.edit(s.ids[0], ({ holds }) => ({ holds: { ...holds, left: { ...Object.values(holds)[0], silentAt: 0 } } }));
  expect(gist(await ask(s, 0))).toBe('kept orphaned-hold');
});

test('tells of a pause, a drain and a budget', async () => {
  const s = await observed(['busy', 'idle']);
  await s.edit(s.ids[0], () => ({ drain: { since: 0 } }));
  expect(gist(await ask(s, 0))).toBe('kept cordoned operator-drain');
  expect(gist(await ask(s, 1, { rules: { budgets: { SCALE_IN: 0 } } }))).toBe('kept over-budget');
  await s.pause();
  expect(gist(await ask(s, 1))).toBe('kept paused');
});

test('tells of what Auto Scaling does whatever the policy says', async () => {
  const s = await observed(['idle', 'idle', 'busy', 'busy'], { terminationHook: HOOK });
  s.group.setInstanceProtection([s.ids[0]], true);
  s.group.enterStandby(s.ids[1], { decrement: true });
  s.group.terminate(s.ids[2], 'manual', { decrement: true });
  s.group.setDesiredCapacity(0);
  expect([await ask(s, 0), await ask(s, 1), await ask(s, 2)].map(gist)).toEqual([
    'kept protected',
    'kept standby',
    'leaving hook',
  ]);
  expect(gist(await ask(s, 3, { group: { suspendedProcesses: ['Terminate'] } }))).toBe('kept suspended busy');
  expect(gist(await ask(s, 3, { group: { terminationPolicies: ['Default'] } }))).toBe('unguarded no-policy busy');
});

test('says who holds an instance and when it may be free, and their text stays text', async () => {
  const s = await observed(['busy']);
  const outlook = { starts: [], endsAt: s.time.clock.now() + 5 * MINUTE, lengthsMs: [] };
  await s.edit(s.ids[0], () => ({
    holds: { h: holdOf({ client: 'cron\x1b[2J', outlook }) },
    ...label({ a: 'b\nc' })(),
  }));
  const text = explanationText(await ask(s, 0), { source: 'function', keep: [], prefer: [] });
  expect(text).toMatch(/Held by +cron\\u001b\[2J \(process 7\)\n +Free in +about 5m.*\n +Label +a=b\\nc\n/);
  expect(text).toContain(`idlefence drain ${s.ids[0]}`);
});

test('refuses an instance of another group, and names that group', async () => {
  const s = await observed(['idle']);
  await s.edit(s.ids[0], () => ({ group: 'batch' }));
  await expect(ask(s, 0, { group: { instances: [] } })).rejects.toThrow(/not in the group workers.*"batch"/);
});

test("takes the function's rules unless others are set, and says when it cannot", async () => {
  const group = await (await observed([])).described();
  const variable = writePolicyVariable({ keep: [labelled('a')] });
  const having = (IDLEFENCE_POLICY) => ({ describe: async () => ({ variables: { IDLEFENCE_POLICY } }) });
  const denied = { describe: () => Promise.reject(new ServiceError('denied', 'No.')) };
  expect(await deployedRules(group, having(variable))).toEqual({ source: 'function', variable });
  expect(await deployedRules(group, having(variable), '{}')).toEqual({ source: 'environment', variable: '{}' });
  expect(await deployedRules(group, denied)).toEqual({ source: 'unknown', problem: 'No.' });
  await expect(deployedRules(group, having('{'))).rejects.toThrow('has a setting that is refused');
});

test('in a scale-in of a large, busy fleet reads it once, and a sample of it as the policy would', async () => {
  const s = await observed(Array(900).fill('busy'));
  s.group.setDesiredCapacity(890);
  const get = vi.spyOn(s.store, 'get');
  expect(gist(await ask(s, 0))).toBe('kept busy');
  const keys = get.mock.calls.flatMap(([arns]) => arns).length;
  expect(keys).toBeGreaterThan(900);
  expect(keys).toBeLessThan(1000);
});
