import { expect, onTestFinished, test } from 'vitest';
import { autoScaling } from '../../lib/aws/auto-scaling.ts';
import { HOUR, MINUTE } from '../../lib/core/timing.ts';
import { serveModel, startAutoScaling } from '../support/auto-scaling-server.ts';
import { fleet, staged } from '../support/reconciled-fleet.ts';

function totalsOf({ reconciler: { services } }) {
  const totals = {};
  services.publish = (_, counts) => {
    for (const [name, count] of Object.entries(counts)) totals[name] = (totals[name] ?? 0) + count;
  };
  return totals;
}

test('shadow mode counts each job that a scale-in or a refresh kills, once, and claims and cordons nothing', async () => {
  const s = fleet({ slots: 3, reconciler: { shadow: true, centralProtection: true, giveUpAfter: '10m' } });
  const totals = totalsOf(s);
  const swap = s.store.swap.bind(s.store);
  const marked = [];
  s.store.swap = (next, expected) => {
    if (next.claim || next.cordon) marked.push(next);
    return swap(next, expected);
  };
  await s.saturate(6, 10 * MINUTE);
  await s.shrinkTo(3, MINUTE);
  s.group.startInstanceRefresh();
  await s.advance(20 * MINUTE);
  expect(s.killed.length).toBe(18);
  expect(totals).toMatchObject({ JobsKilled: 18, JobsSavable: 18, ReconcilerFaults: 0, GuardsMissing: 0 });
  expect([marked, s.callsOf('SetInstanceProtection')]).toEqual([[], 0]);
});

test('shadow mode takes no credit for Spot, a failed health check, a dead worker or an idle instance', async () => {
  const s = await staged(['busy', 'busy', 'orphaned', 'idle', 'busy'], { reconciler: { shadow: true } });
  const totals = totalsOf(s);
  const reasons = ['spot-reclaim', 'unhealthy', 'manual', 'manual', 'manual'];
  for (const [index, id] of s.ids.entries()) s.group.terminate(id, reasons[index], { decrement: true });
  await s.advance(5 * MINUTE);
  expect(totals).toMatchObject({ JobsKilled: 4, JobsSavable: 1 });
  expect(s.callsOf('DescribeScalingActivities')).toBe(1);
});

test('shadow mode says so if the policy is attached after all', async () => {
  const s = fleet({ policyAttached: true, reconciler: { shadow: true } });
  await s.advance(MINUTE);
  expect(s.reconciler.metrics.GuardsMissing).toBe(1);
});

test('the real SDK pages through the history only as far back as it is asked', async () => {
  const s = await staged(Array(5).fill('idle'));
  const aws = await startAutoScaling();
  onTestFinished(() => aws.stop());
  serveModel(aws, s.group);
  for (const id of s.ids) {
    s.reconciler.stop();
    await s.advance(HOUR);
    s.group.terminate(id, 'manual', { decrement: true });
  }
  const now = s.time.clock.now();
  expect(await autoScaling({ endpoint: aws.url }).activitiesSince('workers', now - MINUTE)).toEqual([
    {
      startedAt: now,
      description: `Terminating EC2 instance: ${s.ids[4]}`,
      cause: expect.stringContaining('user request'),
    },
  ]);
  expect(aws.inputsOf('DescribeScalingActivities')).toHaveLength(3);
});
