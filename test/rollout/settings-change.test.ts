import { describe, expect, test } from 'vitest';
import { HOUR, MINUTE } from '../../lib/core/timing.ts';
import { describeRollout } from '../../lib/fleet/rollout/reasons.ts';
import { SimulatedReconciler } from '../../lib/sim/reconciler.ts';
import { RETAINING } from '../support/reconciled-fleet.ts';
import { atRest, rolling } from './fleet.ts';

const reconciler = { replaceOutdated: '100%', workerInstalled: true };
const CHANGES = ['SetDesiredCapacity', 'EnterStandby', 'ExitStandby', 'TerminateInstanceInAutoScalingGroup'];

/** Deploys the reconciler with other settings. In shadow mode the group has neither the policy nor the hook. */
function redeploy(s, options) {
  s.reconciler.stop();
  s.group.setPolicyAttached(!options.shadow);
  s.group.setTerminationHook(options.shadow ? undefined : RETAINING);
  s.reconciler = new SimulatedReconciler(s, options);
}

async function underWay(isDue = (s) => s.onStandby().length > 0, options = {}) {
  const s = await rolling({
    slots: 4,
    reconciler,
    ...options,
    group: { timings: { launchMs: 3 * MINUTE }, ...options.group },
  });
  s.group.changeTemplate();
  await s.until(() => isDue(s), HOUR);
  return s;
}

const MOMENTS = [
  ['replacements are launching', (s) => s.group.desiredCapacity > 4],
  ['old instances are draining', undefined],
];

test.each(MOMENTS)('a roll-out is finished if replaceOutdated is turned off while %s', async (_, isDue) => {
  const s = await underWay(isDue);
  redeploy(s, { workerInstalled: true });
  expect([await s.ended(), s.aftermath()]).toEqual(['done', atRest(2, 2, 2, 2)]);
});

describe('shadow mode', () => {
  test.each(MOMENTS)('undoes a roll-out, and kills no job, if it is turned on while %s', async (_, isDue) => {
    const s = await underWay(isDue, { group: { versionAlias: '$Latest' } });
    redeploy(s, { shadow: true });
    // The reconciler has no right to these calls in shadow mode.
    const { autoScaling, ec2 } = s.reconciler.services;
    const refused = [];
    autoScaling.refreshStartedAt = ec2.templateVersions = (...args) => Promise.reject(refused.push(args));
    expect([await s.ended(), s.aftermath(), s.extremes.fewestWorking]).toEqual(['cancelled', atRest(1, 1, 1, 1), 4]);
    expect(describeRollout(s.rollout())).toBe('The roll-out was cancelled. Shadow mode has been turned on.');
    expect([refused, s.events().includes('step-failed')]).toEqual([[], false]);
  });

  test('keeps the replacements of old instances that have gone', async () => {
    const s = await underWay((s) => s.gone().length === 1 && s.onStandby().length > 0, {
      reconciler: { ...reconciler, replaceOutdated: '1' },
    });
    redeploy(s, { shadow: true });
    expect([await s.ended(), s.aftermath()]).toEqual(['cancelled', atRest(1, 1, 1, 2)]);
  });

  test('undoes a roll-out that is paused', async () => {
    const s = await underWay();
    await s.steer('pause');
    await s.advance(5 * MINUTE);
    redeploy(s, { shadow: true });
    expect([await s.ended(), s.aftermath()]).toEqual(['cancelled', atRest(1, 1, 1, 1)]);
  });

  test('raises the alarm for new instances with no worker, which may run other work', async () => {
    const s = await underWay((s) => s.group.inService.length === 8, { image: 'dead' });
    redeploy(s, { shadow: true });
    await s.advance(10 * MINUTE);
    expect([s.group.inService.map(({ id }) => id), s.killed]).toEqual([s.old, []]);
    expect([s.rollout().stranded.length, s.reconciler.metrics.RolloutStopped]).toEqual([4, 1]);
  });

  test.each([
    ['starts it again', false, 2],
    ['does not start it again if an operator has cancelled it too', true, 1],
  ])('is turned off again, and replaceOutdated %s', async (_, cancels, version) => {
    const s = await underWay();
    redeploy(s, { shadow: true });
    await s.ended();
    if (cancels) await s.steer('cancel');
    redeploy(s, reconciler);
    await s.advance(2 * MINUTE);
    await s.ended();
    expect(s.aftermath()).toEqual(atRest(version, version, version, version));
  });

  test('leaves the group alone when an operator asks for a roll-out', async () => {
    const s = await rolling({ busy: false });
    redeploy(s, { shadow: true });
    await s.start('100%');
    await s.advance(10 * MINUTE);
    await s.steer('cancel');
    await s.advance(10 * MINUTE);
    expect([CHANGES.map(s.callsOf), s.aftermath()]).toEqual([[0, 0, 0, 0], atRest(1, 1, 1, 1)]);
  });
});
