// The shipped policy and workers on the model of Auto Scaling, in virtual time.
import type { AutoScalingScaleInEvent, AutoScalingScaleInResult } from 'aws-lambda';
import { instanceArn } from '../../lib/core/names.ts';
import type { WorkerOptions } from '../../lib/core/settings.ts';
import type { InstanceRecord } from '../../lib/fence/record.ts';
import { answerEvent } from '../../lib/policy/call.ts';
import type { Outcome } from '../../lib/policy/outcome.ts';
import { type PolicyOptions, readPolicySettings } from '../../lib/policy/settings.ts';
import {
  AutoScalingGroup,
  type GroupOptions,
  type Instance,
  type TerminationReason,
} from '../../lib/sim/auto-scaling.ts';
import { SIMULATED_ACCOUNT } from '../../lib/sim/fakes.ts';
import { type SimulatedHandler, SimulatedMachine, type SimulatedRun } from '../../lib/sim/machine.ts';
import { MemoryQueue } from '../../lib/sim/memory-queue.ts';
import { MemoryStore } from '../../lib/sim/memory-store.ts';
import { type VirtualTime, virtualTime } from '../../lib/sim/virtual-time.ts';
import { simulatedSettings } from '../../lib/sim/worker.ts';

export interface ClusterOptions {
  readonly seed: number;
  readonly group: Omit<GroupOptions, 'name' | 'account' | 'policy' | 'onLaunch' | 'onTerminate'>;
  readonly policy?: PolicyOptions;
  readonly worker?: WorkerOptions;
  /** @default a job lasts as many milliseconds as its body says */
  readonly handle?: SimulatedHandler;
}

export interface Termination {
  readonly instance: Instance;
  readonly reason: TerminationReason;
  readonly at: number;
}

export interface PolicyCall {
  readonly at: number;
  readonly event: AutoScalingScaleInEvent;
  readonly outcome: Outcome;
}

export class Cluster {
  readonly time: VirtualTime;
  readonly group: AutoScalingGroup;
  readonly queue: MemoryQueue;
  readonly store = new MemoryStore();
  readonly machines = new Map<string, SimulatedMachine>();
  /** The ground truth: every start of a job, and what became of it. */
  readonly runs: SimulatedRun[] = [];
  readonly terminations: Termination[] = [];
  readonly calls: PolicyCall[] = [];

  constructor({ seed, group, policy = {}, worker, handle }: ClusterOptions) {
    this.time = virtualTime(seed);
    const { clock } = this.time;
    this.queue = new MemoryQueue(this.time);
    const { store, queue, runs } = this;
    const policySettings = readPolicySettings(policy);
    const settings = simulatedSettings(worker);

    this.group = new AutoScalingGroup(this.time, {
      ...group,
      name: 'simulated',
      account: SIMULATED_ACCOUNT,
      policy: async (event): Promise<AutoScalingScaleInResult> => {
        const outcome = await answerEvent(event, this.time, () => ({ settings: policySettings, store }));
        if (!outcome.request) throw new Error(outcome.fault?.detail);
        this.calls.push({ at: clock.now(), event, outcome });
        return outcome.response;
      },
      onLaunch: (instance) => {
        this.machines.set(
          instance.id,
          new SimulatedMachine(instance, { runtime: this.time, store, queue, settings, handle, runs }),
        );
      },
      onTerminate: (instance, reason) => {
        this.machines.get(instance.id)?.switchOff();
        this.machines.delete(instance.id);
        this.terminations.push({ instance, reason, at: clock.now() });
      },
    });
  }

  get killed(): SimulatedRun[] {
    return this.runs.filter(({ end }) => end?.how === 'killed');
  }

  recordOf(instanceId: string): InstanceRecord | undefined {
    return this.store.peek(instanceArn(SIMULATED_ACCOUNT, instanceId));
  }
}
