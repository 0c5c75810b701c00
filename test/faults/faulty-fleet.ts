import { AutoScalingGroup } from '../../lib/sim/auto-scaling.ts';
import { SIMULATED_ACCOUNT } from '../../lib/sim/fakes.ts';
import { FaultyMachine } from './faulty-machine.ts';
import { PolicyFunction } from './policy-function.ts';
import { PublishedState } from './published-state.ts';
import { ReconcilerFunction } from './reconciler-function.ts';
import type { TrialServices } from './trial-services.ts';

/** A trial's Auto Scaling group, with its machines, its policy and its reconciler. */
export class FaultyFleet {
  readonly services: TrialServices;
  readonly group: AutoScalingGroup;
  readonly reconciler: ReconcilerFunction | undefined;
  readonly machines = new Map<string, FaultyMachine>();
  /** The next instance comes up with no worker. */
  installationFails = false;
  /** Every instance comes up with no worker. */
  releaseIsBad = false;
  /** The instances of this version of the launch template come up with no worker. */
  deadVersion: number | undefined;
  readonly #published = new Map<string, PublishedState>();

  /**
   * @param onCall is called as each policy call begins.
   * @param targetWait turns the scaler on.
   */
  constructor(services: TrialServices, onCall: () => void, targetWait?: string) {
    const { world, terminationChecker } = services;
    const policy = world.plan.policy && new PolicyFunction(services, world.plan.policy);
    this.services = services;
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
        this.machines.set(
          instance.id,
          new FaultyMachine(services, instance, published, {
            dead: this.installationFails || this.releaseIsBad || instance.version === this.deadVersion,
          }),
        );
        this.installationFails = false;
      },
      onTerminate: (instance, reason) => {
        terminationChecker.switchedOff(instance, reason);
        this.machines.get(instance.id)?.switchOff();
        this.machines.delete(instance.id);
      },
    });
    this.reconciler =
      world.plan.reconciler && new ReconcilerFunction(services, this.group, { ...world.plan.reconciler, targetWait });
  }
}
