import { AutoScalingGroup } from '../../lib/sim/auto-scaling.ts';
import { SIMULATED_ACCOUNT } from '../../lib/sim/imaginary.ts';
import { FaultyMachine } from './faulty-machine.ts';
import { PolicyFunction } from './policy-function.ts';
import { PublishedState } from './published-state.ts';
import { ReconcilerFunction } from './reconciler-function.ts';
import type { TrialServices } from './trial-services.ts';

/** The group, with its machines and its functions. */
export class FaultyFleet {
  readonly stage: TrialServices;
  readonly group: AutoScalingGroup;
  readonly reconciler: ReconcilerFunction | undefined;
  readonly boxes = new Map<string, FaultyMachine>();
  /** The next instance comes up with no worker. */
  installationFails = false;
  readonly #published = new Map<string, PublishedState>();

  /** @param onCall hears of each policy call as it begins. */
  constructor(stage: TrialServices, onCall: () => void) {
    const { world, judge } = stage;
    const policy = world.plan.policy && new PolicyFunction(stage, world.plan.policy);
    this.stage = stage;
    this.group = new AutoScalingGroup(world, {
      ...world.plan.group,
      name: 'simulated',
      account: SIMULATED_ACCOUNT,
      timings: { ...world.plan.group.timings, ...(policy && { actMs: (cause) => policy.actMs(cause) }) },
      policy:
        policy &&
        ((event) => {
          onCall();
          return policy.invoke(event);
        }),
      onLaunch: (instance) => {
        const published = this.#published.get(instance.id) ?? new PublishedState(instance);
        this.#published.set(instance.id, published);
        published.start(world);
        this.boxes.set(instance.id, new FaultyMachine(stage, instance, published, { dead: this.installationFails }));
        this.installationFails = false;
      },
      onTerminate: (instance, reason) => {
        judge.switchedOff(instance, reason);
        this.boxes.get(instance.id)?.switchOff();
        this.boxes.delete(instance.id);
      },
    });
    this.reconciler = world.plan.reconciler && new ReconcilerFunction(stage, this.group, world.plan.reconciler);
  }
}
