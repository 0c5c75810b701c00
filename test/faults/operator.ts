// The person on call, who acts only on an alarm, and only where the docs say that idlefence cannot help itself.
import { instanceArn } from '../../lib/core/names.ts';
import { toMember } from '../../lib/fleet/members.ts';
import { SIMULATED_ACCOUNT } from '../../lib/sim/fakes.ts';
import type { Alarms } from './alarms.ts';
import type { FaultyFleet } from './faulty-fleet.ts';

/**
 * Repairs or reboots the instances that an alarm points to. A silent instance with no hold gets no help, since the
 * reconciler must replace it.
 */
export function answerAlarms({ services: { world, table }, group, machines }: FaultyFleet, alarms: Alarms): void {
  const now = world.clock.now();
  for (const machine of machines.values()) {
    const { id, version } = machine.instance;
    const record = table.peek(instanceArn(SIMULATED_ACCOUNT, id));
    const reading = record ? ({ kind: 'found', record } as const) : ({ kind: 'absent' } as const);
    // The operator sees what `idlefence status` shows.
    const { recordState, failingSince } = toMember({ id }, { reading, at: now });
    if (machine.broken && failingSince !== undefined && alarms.raised('failing')) {
      world.note?.(`the operator repairs ${id}`);
      world.count('repaired-on-an-alarm');
      machine.broken = false;
    }
    const isOrphaned = recordState === 'orphaned-hold';
    // The reconciler is sure that an instance should run a worker only if it is of the latest launch template.
    const isInstalled = world.plan.reconciler?.workerInstalled && version === group.template.version;
    const isUnknown = machine.dead && recordState === 'unknown' && !isInstalled;
    if (
      machine.jobs.length === 0 &&
      ((isOrphaned && alarms.raised('orphaned')) || (isUnknown && alarms.raised('unknown')))
    ) {
      world.note?.(`the operator reboots ${id}`);
      world.count('rebooted-on-an-alarm');
      machine.reboot();
    }
  }
}
