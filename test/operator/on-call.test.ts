import { marshall } from '@aws-sdk/util-dynamodb';
import { describe, expect, test } from 'vitest';
import { itemBytes } from '../../bench/capacity-units.ts';
import { explanationText } from '../../lib/cli/commands/explain.ts';
import { runPause } from '../../lib/cli/commands/pause.ts';
import { statusText } from '../../lib/cli/commands/status.ts';
import { readSources } from '../../lib/cli/instance-text.ts';
import { sleep } from '../../lib/core/clock.ts';
import { HOUR, MINUTE, SECOND } from '../../lib/core/timing.ts';
import { withNamesThatFit } from '../../lib/fence/job-names.ts';
import { pauseIn, readRecord } from '../../lib/fence/record.ts';
import { readSnapshot } from '../../lib/fleet/snapshot.ts';
import { checkProcesses } from '../../lib/operator/doctor/group-checks.ts';
import { explain } from '../../lib/operator/explain.ts';
import { runningJobs } from '../../lib/operator/running-jobs.ts';
import { summarize } from '../../lib/operator/status.ts';
import { readPolicySettings } from '../../lib/policy/settings.ts';
import { simulatedEc2 } from '../../lib/sim/group-services.ts';
import { observed } from '../support/observed-fleet.ts';
import { fleet } from '../support/reconciled-fleet.ts';
import { holdOf, recordOf } from '../support/records.ts';
import { steering } from '../support/steered-fleet.ts';
import { denied, world } from '../support/world.ts';

const bytesOf = (record) => itemBytes(marshall(record, { removeUndefinedValues: true }));

async function look(s, ec2 = simulatedEc2(s.group)) {
  const group = await s.described();
  const launch = await readSources(group, ec2);
  const status = summarize(await readSnapshot(s.observer, group), s.time.clock.now(), launch);
  const explanation = await explain(group, { id: s.ids[0], settings: readPolicySettings({}), ...launch }, s.observer);
  const explained = explanationText(explanation, { source: 'function', keep: [], prefer: [] });
  return { status, explanation, explained, text: statusText(status) };
}

describe('running jobs', () => {
  test('a worker names each job with its queue, start and estimate, until it ends', async () => {
    const w = world();
    function handle({ body }, { report }) {
      if (body === 'long') report({ remaining: '3h' });
      return sleep(w.clock, body === 'long' ? 3 * HOUR : 10 * MINUTE);
    }
    w.startWorker('i-1', { concurrency: 2, handle });
    const begunAt = w.clock.now();
    w.send('long');
    await w.advance(5 * MINUTE);
    w.send('short');
    await w.advance(MINUTE);
    const minutes = (time) => time && Math.round((time - begunAt) / MINUTE);
    const { jobs, moreJobs } = runningJobs(w.record('i-1'));
    expect(jobs.map(({ id, queue, startedAt, endsAt }) => [id, queue, minutes(startedAt), minutes(endsAt)])).toEqual([
      [w.runs[0].id, 'jobs', 0, 180],
      [w.runs[1].id, 'jobs', 5, undefined],
    ]);
    expect(moreJobs).toBe(0);
    await w.advance(10 * MINUTE);
    expect(runningJobs(w.record('i-1')).jobs).toMatchObject([{ id: w.runs[0].id, usualMs: 10 * MINUTE }]);
  });

  test('short jobs back to back cause no write but the heartbeats', async () => {
    const w = world();
    const worker = w.startWorker('i-1');
    w.send(...Array(400).fill(200));
    await w.advance(5 * SECOND);
    const before = worker.store.count('swap');
    await w.advance(MINUTE);
    expect(w.runs.length).toBeGreaterThan(250);
    expect(worker.store.count('swap') - before).toBeLessThanOrEqual(3);
  });

  test.each([
    ['are always named', MINUTE, 1],
    ['that have just started never cost a write unit', 30 * SECOND, 0],
  ])('whatever the size of the record, the oldest jobs %s', (_, ageMs, isLong) => {
    const names = Array.from({ length: 16 }, (_, n) => ({ id: `${n}`.padEnd(36, 'f'), at: n, end: 9000 }));
    const always = isLong ? names.slice(0, 4) : undefined;
    const timings = { jobs: 40, starts: [], oldestStart: 1e12 - ageMs - 9 * SECOND, lengthsMs: [] };
    const counts = [];
    for (let padding = 0; padding < 1100; padding++) {
      const withNames = (some) => ({
        ...recordOf({ id: 'i-1' }, 1e12),
        group: 'é'.repeat(10) + 'g'.repeat(padding),
        holds: { h: holdOf({ outlook: { ...timings, names: some } }) },
      });
      const fitted = withNamesThatFit(withNames(names), 'h');
      expect(Math.ceil(bytesOf(fitted) / 1024)).toBe(Math.ceil(bytesOf(withNames(always)) / 1024));
      const { jobs, moreJobs } = runningJobs(fitted);
      expect(jobs.map(({ id }) => id)).toEqual(names.slice(0, 40 - moreJobs).map(({ id }) => id));
      counts.push(jobs.length);
    }
    expect([Math.min(...counts), Math.max(...counts)]).toEqual([always?.length ?? 0, 16]);
  });

  test('two workers on one instance each name their oldest jobs, within two kilobytes', async () => {
    const w = world();
    for (const count of [30, 4]) {
      w.startWorker('i-1', { concurrency: count });
      w.send(...Array(count).fill(HOUR));
      await w.advance(2 * MINUTE);
      expect(bytesOf(w.record('i-1'))).toBeLessThanOrEqual(2048);
    }
    const named = runningJobs(w.record('i-1')).jobs.map(({ id }) => id);
    expect(named).toEqual(expect.arrayContaining([...w.runs.slice(0, 4), ...w.runs.slice(30)].map(({ id }) => id)));
  });

  test('damaged names leave the record readable', () => {
    const holds = { h: holdOf({ outlook: { starts: [], lengthsMs: [], names: [7] } }) };
    const { record } = readRecord({ ...recordOf({ id: 'i-1' }, 0), holds });
    expect(runningJobs(record)).toEqual({ jobs: [], moreJobs: 1 });
  });

  test("status and explain name jobs and the agent's holds, and say how old that is", async () => {
    const s = await observed(['busy']);
    const now = s.time.clock.now();
    const names = [{ id: 'm-\x1b[2J\n', end: 3600, queue: 'urgent' }];
    const outlook = { jobs: 3, starts: [], oldestStart: now - 2 * HOUR, lengthsMs: [], names };
    await s.edit(s.ids[0], () => ({
      heartbeatAt: now - 5 * SECOND,
      silentAt: now + 65 * SECOND,
      holds: {
        h: holdOf({ outlook, silentAt: now + 55 * SECOND }),
        'guest-nightly': holdOf({ client: 'cron', since: now - 14 * MINUTE, silentAt: now + 65 * SECOND }),
      },
    }));
    const { text, explained, explanation } = await look(s);
    expect(text).toMatch(/m-\\u001b\[2J\\n +urgent +2h +1h past its estimate +i-\w+ +15s ago\n/);
    expect(text).toMatch(/nightly +cron \(agent\) +14m +no estimate +i-\w+ +5s ago\n +2 more running/);
    expect(explained).toContain('m-\\u001b[2J\\n from urgent, 2h, 1h past its estimate (as of 15s ago)');
    expect(explanation).toMatchObject({ moreJobs: 2, jobs: [{ queue: 'urgent' }, { client: 'cron' }] });
  });
});

describe('launch template versions', () => {
  test.each([undefined, '$Latest'])('are shown, and outdated after a change (version %s)', async (versionAlias) => {
    const s = await observed(['idle'], { versionAlias });
    expect((await look(s)).explained).toMatch(/Template +lt-\S+ version 1, up to date/);
    s.group.changeTemplate();
    const { status, text, explained } = await look(s);
    expect(status).toMatchObject({ outdated: 1, instances: [{ launchTemplate: { version: 1 }, outdated: true }] });
    expect(text).toMatch(/Outdated: 1\..*v1 outdated/s);
    expect(explained).toMatch(/version 1, outdated: the group launches from lt-\S+:2/);
  });

  test('are called neither outdated nor up to date if EC2 refuses to resolve $Latest', async () => {
    const s = await observed(['idle'], { versionAlias: '$Latest' });
    const { status, text, explained } = await look(s, { templateVersions: denied });
    expect([status.outdated, status.instances[0].outdated]).toEqual([undefined, undefined]);
    for (const output of [text, explained]) expect(output).toContain('outdated is not known: denied');
  });
});

describe('a pause with terms', () => {
  test.each([{ policyAttached: true }, { group: { newInstancesProtected: true } }])(
    'holds a scale-in until it expires, and is then removed (%o)',
    async (options) => {
      const s = steering(fleet(options));
      await s.add({}, {}, {});
      await s.advance(3 * MINUTE);
      await s.pause(true, { forMs: 10 * MINUTE });
      s.group.setDesiredCapacity(1);
      await s.advance(9 * MINUTE);
      expect(s.group.inService).toHaveLength(3);
      await s.advance(5 * MINUTE);
      expect(s.group.inService).toHaveLength(1);
      expect(s.events().filter((event) => event === 'pause-expired')).toHaveLength(1);
    },
  );

  test('is shown as text by status, explain and doctor, and ends for them without the reconciler', async () => {
    const s = steering(await observed(['idle']));
    s.reconciler.stop();
    const { pausedUntil } = await s.pause(true, { forMs: 2 * HOUR, reason: 'disk\x1b[2J\nswap' });
    const { status, text, explained } = await look(s);
    const [finding] = checkProcesses(await s.described(), { at: 0, until: pausedUntil, reason: status.pauseReason });
    for (const output of [text, explained, finding.message]) expect(output).toContain('"disk\\u001b[2J\\nswap"');
    expect(text).toContain('and for 2h more');
    expect(explained).toContain(`until ${new Date(pausedUntil).toISOString().slice(0, 19)}Z`);
    await s.advance(2 * HOUR);
    const later = await look(s);
    expect([later.status.pausedAt, later.explanation.verdict]).toEqual([undefined, 'free']);
  });

  test('pausing again keeps the start and the reason, and replaces the expiry', async () => {
    const s = steering(await observed([]));
    const { pausedAt, pausedUntil } = await s.pause(true, { forMs: HOUR, reason: 'why' });
    await s.advance(MINUTE);
    const again = { pausedAt, pausedUntil: undefined, pauseReason: 'why', replaced: { pausedUntil } };
    expect(await s.pause()).toMatchObject(again);
  });

  test('an expiry that an older resume left behind does not end a later pause', () => {
    const pauseTerms = { at: 1, until: 2, reason: 'old' };
    expect(pauseIn({ pausedAt: 5, pauseTerms }, 9)).toEqual({ at: 5 });
    expect(pauseIn({ pauseTerms }, 1)).toBeUndefined();
  });

  test.each([
    [{ for: '90' }, /--for must be a number with a unit/],
    [{ reason: ' ' }, /--reason must have from 1 to 200/],
    [{ reason: 'x'.repeat(201) }, /--reason must have from 1 to 200/],
  ])('refuses the wrong flag %#', (options, message) => expect(runPause(true, options)).rejects.toThrow(message));
});
