// Gives a local group what the construct gives a real one, and serves the Auto Scaling and Lambda APIs that describe
// it.
import { systemRuntime } from '../aws/runtime.ts';
import { HOOK } from '../core/names.ts';
import { HOUR } from '../core/timing.ts';
import { stoppableClock } from '../sim/auto-scaling/timers.ts';
import { simulatedAliasArn } from '../sim/group-services.ts';
import { SimulatedReconciler } from '../sim/reconciler.ts';
import type { Cloud } from './cloud.ts';
import { LOCAL_TABLE, loopbackEnvironment, ROLE_ARN } from './environment.ts';
import { type FleetOptions, type LocalFleet, startFleet } from './fleet.ts';
import { LocalLambda } from './lambda.ts';
import { invokeGrant, startFunctionServer } from './servers/function-server.ts';
import { modelActions } from './servers/model-actions.ts';
import { perform, startQueryServer } from './servers/query-server.ts';

/** A local group is kept small, since each of its instances is a process. */
export const MAX_SIZE = 24;

export interface FencedFleet {
  readonly fleet: LocalFleet;
  readonly reconciler: SimulatedReconciler;
  readonly aliasArn: string;
  readonly endpoints: { readonly autoScaling: string; readonly lambda: string };
  stop(): Promise<void>;
}

/** Starts an empty group with the built policy, a termination hook and the reconciler. */
export async function startFencedFleet(cloud: Cloud, options: Omit<FleetOptions, 'policy'>): Promise<FencedFleet> {
  const variables = { IDLEFENCE_TABLE: LOCAL_TABLE };
  let lambda: LocalLambda | undefined;
  async function policy(event: unknown): Promise<unknown> {
    lambda ??= new LocalLambda({ env: { ...loopbackEnvironment(cloud.endpoints), ...variables } });
    return (await lambda.invoke(event)).answer;
  }
  const fleet = await startFleet(cloud, { ...options, policy, maxSize: MAX_SIZE });
  const { group } = fleet;
  group.setTerminationHook({ name: HOOK, heartbeatTimeoutMs: HOUR, retainOnAbandon: true });
  // A pass waits between its looks at a roll-out, which must not keep this process alive after `stop`.
  const clock = stoppableClock(systemRuntime.clock);
  const reconciler = new SimulatedReconciler({ group, store: cloud.store, time: { ...systemRuntime, clock } });

  const arn = simulatedAliasArn(group);
  const autoScaling = await startQueryServer(perform(modelActions(group)));
  const functions = await startFunctionServer({ arn, variables, statements: [invokeGrant(arn, ROLE_ARN)] });
  return {
    fleet,
    reconciler,
    aliasArn: arn,
    endpoints: { autoScaling: autoScaling.url, lambda: functions.url },
    async stop() {
      reconciler.stop();
      clock.stop();
      await Promise.all([autoScaling.stop(), functions.stop(), fleet.stop()]);
      await lambda?.stop();
    },
  };
}
