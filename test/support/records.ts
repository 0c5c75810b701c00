import { instanceArn } from '../../lib/core/names.ts';
import { silenceMsFor } from '../../lib/core/timing.ts';
import { heartbeat, seal, withClaim, withHold } from '../../lib/fence/transitions.ts';
import { LOCAL_ACCOUNT, LOCAL_REGION } from '../../lib/local/environment.ts';

export const GROUP = 'workers';
export const SILENCE_MS = silenceMsFor(20_000);
export const arnOf = (id) => instanceArn({ partition: 'aws', region: LOCAL_REGION, accountId: LOCAL_ACCOUNT }, id);

export function identityOf(id, { zone = 'us-east-1a', market = 'on-demand', group = GROUP, launchedAt = 0 } = {}) {
  return { arn: arnOf(id), group, zone, market, instanceType: 'm7g.large', launchedAt };
}

export function holdOf(overrides = {}) {
  const process = { boot: 'boot', pidNamespace: 'ns', pid: 7, startTicks: 70, processGroups: [] };
  return { ...process, source: 'jobs', needsCleanup: false, silentAt: Number.MAX_SAFE_INTEGER, ...overrides };
}

/** A record as the real transitions make it. `state` is idle, busy, claimed, silent or orphaned. */
export function recordOf({ id, state = 'idle', idleMs = 0, ...place }, now) {
  const beatAt = state === 'silent' || state === 'orphaned' ? now - 2 * SILENCE_MS : now;
  let record = heartbeat(undefined, identityOf(id, place), beatAt, SILENCE_MS);
  if (state === 'busy' || state === 'orphaned') record = withHold(record, 'h', holdOf({ silentAt: record.silentAt }));
  if (state === 'claimed') record = withClaim(record, { id: 'c0', cause: 'SCALE_IN', leaseMs: 120_000 }, now);
  return seal(record, `r-${id}`, beatAt - idleMs);
}

/** `wanted` is a number for the first zone, or a list of [zone, market, capacity]. */
export function eventOf(instances, wanted, Cause = 'SCALE_IN') {
  const quotas = Array.isArray(wanted) ? wanted : [['us-east-1a', 'on-demand', wanted]];
  return {
    AutoScalingGroupARN: `arn:aws:autoscaling:${LOCAL_REGION}:${LOCAL_ACCOUNT}:autoScalingGroup:0:autoScalingGroupName/${GROUP}`,
    AutoScalingGroupName: GROUP,
    CapacityToTerminate: quotas.map(([AvailabilityZone, InstanceMarketOption, Capacity]) => ({
      AvailabilityZone,
      InstanceMarketOption,
      Capacity,
    })),
    Instances: instances.map(({ id, zone = 'us-east-1a', market = 'on-demand' }) => ({
      AvailabilityZone: zone,
      InstanceId: id,
      InstanceType: 'm7g.large',
      InstanceMarketOption: market,
    })),
    Cause,
  };
}

export const many = (count, prefix, details = {}) =>
  Array.from({ length: count }, (_, index) => ({ id: `i-${prefix}${String(index).padStart(5, '0')}`, ...details }));
