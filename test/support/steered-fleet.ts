import { drain } from '../../lib/operator/drain.ts';
import { setPaused } from '../../lib/operator/pause.ts';
import { replace } from '../../lib/operator/replace.ts';
import { simulatedAutoScaling } from '../../lib/sim/group-services.ts';

/** An operator's commands on a scene or a staged fleet. Each resolves once it has ended, in virtual time. */
export function steering(s) {
  const services = { ...s.time, store: s.store, autoScaling: simulatedAutoScaling(s.group) };
  const group = s.group.options.name;
  async function finish(promise) {
    let done = false;
    promise.finally(() => (done = true)).catch(() => {});
    await s.advance(0);
    for (let steps = 0; !done; steps++) {
      if (steps > 10_000) throw new Error('It never finished.');
      await s.advance(1000);
    }
    return promise;
  }
  return Object.assign(s, {
    services,
    drain: (ids, options) => finish(drain({ group, ids, ...options }, services)),
    replace: (ids, options) => finish(replace({ group, ids, ...options }, services)),
    pause: (paused = true, terms = {}) => finish(setPaused(group, paused, services, terms)),
  });
}

export const statesOf = ({ instances }) => instances.map(({ state }) => state);
