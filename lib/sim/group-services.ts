// Gives the model of Auto Scaling the interfaces of the adapters in lib/aws. Every call counts towards the model's rate
// limit.
import { type Ec2, type GroupInstance, launchSourceKey, toPhase, wasActive } from '../core/group.ts';
import { ALIAS, instanceArn } from '../core/names.ts';
import { HOUR } from '../core/timing.ts';
import type { AutoScaling } from '../fleet/auto-scaling.ts';
import type { AutoScalingGroup, Instance } from './auto-scaling.ts';

const TEMPLATE = 'lt-simulated';

/** The name under which the group's policy appears among its termination policies. */
export function simulatedAliasArn({ options: { account } }: AutoScalingGroup): string {
  return `arn:${account.partition}:lambda:${account.region}:${account.accountId}:function:policy:${ALIAS}`;
}

export function simulatedAutoScaling(group: AutoScalingGroup): AutoScaling {
  const { name, account, newInstancesProtected = false, warmPoolSize = 0 } = group.options;
  async function api<Result>(action: string, act: () => Result): Promise<Result> {
    group.api.admit(action);
    return act();
  }
  const view = ({ id, zone, state, weight, protectedFromScaleIn, version }: Instance): GroupInstance => ({
    id,
    arn: instanceArn(account, id),
    zone,
    state,
    phase: toPhase(state),
    weight,
    protected: protectedFromScaleIn,
    template: { id: TEMPLATE, version },
  });
  const setProtection = (ids: readonly string[], protect: boolean): Promise<void> =>
    api('SetInstanceProtection', () => group.setInstanceProtection(ids, protect));

  return {
    region: async () => account.region,
    describe: (asked, { instances = true } = {}) =>
      api('DescribeAutoScalingGroups', () => {
        if (asked !== name) return undefined;
        const { minSize = 0, maxSize = Number.POSITIVE_INFINITY, versionAlias: alias } = group.options;
        const { version } = group.template;
        return {
          name,
          account,
          terminationPolicies: [
            ...(group.hasPolicy ? [simulatedAliasArn(group)] : []),
            ...(group.options.builtInPolicies ?? ['Default']),
          ],
          desiredCapacity: group.desiredCapacity,
          minSize,
          maxSize,
          zones: group.zones,
          closed: maxSize === 0,
          // The model has no deletion protection.
          deletionProtected: false,
          maxInstanceLifetimeMs: group.maxInstanceLifetimeMs,
          protectsNewInstances: newInstancesProtected,
          suspendedProcesses: [],
          templates: [TEMPLATE],
          sources: alias ? [] : [launchSourceKey({ template: { id: TEMPLATE, version } }) ?? ''],
          floatingTemplates: alias ? [{ id: TEMPLATE, alias }] : [],
          bootMs: 0,
          retainsAbandoned: group.terminationHook?.retainOnAbandon === true,
          hasWarmPool: warmPoolSize > 0,
          instances: instances ? group.instances.map(view) : [],
        };
      }),
    refreshStartedAt: () =>
      api('DescribeInstanceRefreshes', () =>
        group.refresh?.status === 'InProgress' ? group.refresh.startedAt : undefined,
      ),
    activitiesSince: (_, since) =>
      api('DescribeScalingActivities', () =>
        group.activities
          .filter(({ at }) => at >= since)
          .map(({ at, description, cause = '' }) => ({ startedAt: at, description, cause })),
      ),
    warmPool: () => api('DescribeWarmPool', () => group.warmPool.map(view)),
    terminationHooks: () =>
      api('DescribeLifecycleHooks', () => {
        const hook = group.terminationHook;
        if (!hook) return [];
        return [
          { name: hook.name, timeoutMs: hook.heartbeatTimeoutMs ?? HOUR, abandons: hook.defaultResult !== 'CONTINUE' },
        ];
      }),
    scalingPolicies: () => api('DescribePolicies', () => []),
    configurationDates: () => api('DescribeLaunchConfigurations', () => new Map()),
    setDesiredCapacity: (_, capacity) => api('SetDesiredCapacity', () => group.setDesiredCapacity(capacity)),
    enterStandby: (_, ids) => api('EnterStandby', () => group.enterStandby(ids, { decrement: true })),
    exitStandby: (_, ids) => api('ExitStandby', () => group.exitStandby(ids)),
    extendHook: (_, hook, id) =>
      wasActive(api('RecordLifecycleActionHeartbeat', () => group.recordLifecycleActionHeartbeat(hook, id))),
    completeHook: (_, hook, { instanceId }) =>
      wasActive(api('CompleteLifecycleAction', () => group.completeLifecycleAction(hook, instanceId))),
    protect: (_, ids) => setProtection(ids, true),
    liftProtection: (_, claims) =>
      setProtection(
        claims.map(({ instanceId }) => instanceId),
        false,
      ),
    terminate: ({ instanceId }) =>
      api('TerminateInstanceInAutoScalingGroup', () => group.terminate(instanceId, 'manual')),
    update: (_, { terminationPolicies, retainsAbandoned, closed }) =>
      api('UpdateAutoScalingGroup', () => {
        const hook = group.terminationHook;
        if (hook && retainsAbandoned !== undefined)
          group.setTerminationHook({ ...hook, retainOnAbandon: retainsAbandoned });
        if (terminationPolicies) group.setPolicyAttached(terminationPolicies[0] === simulatedAliasArn(group));
        if (!closed) return;
        Object.assign(group.options, { minSize: 0, maxSize: 0 });
        group.setDesiredCapacity(0);
      }),
  };
}

export function simulatedEc2(group: AutoScalingGroup): Ec2 {
  return {
    async states(ids) {
      const states = new Map<string, string>();
      for (const id of ids) {
        const state = group.ec2State(id);
        if (state) states.set(id, state);
      }
      return states;
    },
    async templateVersions(ids) {
      const { version, latestVersion } = group.template;
      const versions = { $Latest: latestVersion, $Default: group.options.versionAlias === '$Default' ? version : 1 };
      return new Map(ids.filter((id) => id === TEMPLATE).map((id) => [id, versions]));
    },
    async launchTimes(ids) {
      const asked = new Set(ids);
      return new Map(group.instances.filter(({ id }) => asked.has(id)).map(({ id, launchedAt }) => [id, launchedAt]));
    },
  };
}
