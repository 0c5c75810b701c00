import { AutoScalingGroup } from '../../lib/sim/auto-scaling.ts';
import { virtualTime } from '../../lib/sim/virtual-time.ts';

export const START = virtualTime().clock.now();

export const idsOf = (instances) => instances.map((instance) => instance.id ?? instance.InstanceId);
export const decline = () => ({ InstanceIDs: [] });
export const allOffered = (event) => ({ InstanceIDs: idsOf(event.Instances) });
export const wantedBy = (event) => event.CapacityToTerminate.reduce((sum, { Capacity }) => sum + Capacity, 0);

/** A group on a fake clock. `fleet` gives the instances that it starts with, as a count for each zone. */
export function rig({ fleet = {}, policy = undefined, seed = 1, ...options } = {}) {
  const time = virtualTime(seed);
  const timers = new Set();
  const clock = {
    ...time.clock,
    after(delayMs, action) {
      const cancel = time.clock.after(delayMs, () => timers.delete(cancel) && action());
      timers.add(cancel);
      return () => timers.delete(cancel) && cancel();
    },
  };
  const calls = [];
  const launched = [];
  const terminated = [];
  const group = new AutoScalingGroup(
    { clock, random: time.random },
    {
      name: 'workers',
      account: { partition: 'aws', region: 'eu-west-1', accountId: '123456789012' },
      zones: ['a', 'b', 'c'],
      policy:
        policy &&
        ((event) => {
          calls.push({ at: clock.monotonic(), ...event });
          return policy(event, clock);
        }),
      onLaunch: (instance) => launched.push({ at: clock.monotonic(), ...instance }),
      onTerminate: (instance, reason) => terminated.push({ at: clock.monotonic(), reason, ...instance }),
      ...options,
    },
  );
  const initial = group.attach(Object.entries(fleet).flatMap(([zone, count]) => Array(count).fill({ zone })));
  launched.length = 0;
  const countBy = (key) =>
    Object.fromEntries([...Map.groupBy(group.inService, (instance) => instance[key])].map(([k, v]) => [k, v.length]));
  return { group, timers, calls, launched, terminated, initial, countBy, pass: time.advance };
}
