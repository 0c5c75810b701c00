// A fake Auto Scaling for tests that use the real SDK. It stores groups and scales nothing, unless `serveModel` puts the
// model of Auto Scaling behind it.
import { LOCAL_ACCOUNT, LOCAL_REGION, ROLE_ARN } from '../../lib/local/environment.ts';
import { modelActions } from '../../lib/local/servers/model-actions.ts';
import { invalid, perform, refusal, startQueryServer } from '../../lib/local/servers/query-server.ts';

export { ROLE_ARN, refusal };
export const functionArn = (name) => `arn:aws:lambda:${LOCAL_REGION}:${LOCAL_ACCOUNT}:function:${name}`;

const RETENTION = 'InstanceLifecyclePolicy.RetentionTriggers.TerminateHookAbandon';
const BUILT_IN =
  /^(Default|AllocationStrategy|(Old|New)estInstance|OldestLaunch(Template|Configuration)|ClosestToNextInstanceHour)$/;

/** The telling phrase of each message is as recorded from AWS. The words around it, and the order, are ours. */
function checkPolicies(policies, group, callable) {
  const functions = policies.filter((policy) => !BUILT_IN.test(policy));
  for (const policy of functions) {
    if (!policy.startsWith('arn:')) throw invalid(`${policy} is not a valid termination policy.`);
    if (policy.endsWith(':$LATEST')) throw invalid(`${policy} is qualified with unsupported version $LATEST.`);
  }
  const [arn] = functions;
  if (!arn) return;
  if (functions.length > 1) throw invalid('Only one lambda termination policy is allowed.');
  if (policies[0] !== arn) throw invalid('Lambda termination policies need to be first in the list.');
  if (arn.split(':')[3] !== LOCAL_REGION) throw invalid(`${arn} does not exist.`);
  if (!callable.has(arn)) {
    throw invalid(`${arn} does not have permissions set up to be called by ${group.ServiceLinkedRoleARN}.`);
  }
}

/**
 * `groups` and `refreshes` hold AWS's own shapes, by group name. `hooks` are those of every group, and `callable` has the
 * functions that a group may call. `fake.on.UpdateAutoScalingGroup = (act, input) => ...` takes over one action, and
 * drops the connection if it gives no result.
 */
export function fakeAutoScaling() {
  const state = { groups: new Map(), refreshes: new Map(), hooks: [], callable: new Set(), on: {}, seen: [] };

  function groupNamed(name) {
    if (!state.groups.has(name)) throw invalid(`AutoScalingGroup name not found - ${name}`);
    return state.groups.get(name);
  }

  /** One item a page, after an empty first page, which AWS is free to send. */
  function page(name, items, { NextToken = '0' }) {
    const at = Number(NextToken);
    return { [name]: at === 0 ? [] : items.slice(at - 1, at), NextToken: at < items.length ? `${at + 1}` : undefined };
  }

  function resize(group, sizes) {
    for (const [name, size] of Object.entries(sizes)) if (size !== undefined) group[name] = Number(size);
    return {};
  }

  function removeInstance({ InstanceId }) {
    for (const group of state.groups.values()) {
      group.Instances = group.Instances.filter((instance) => instance.InstanceId !== InstanceId);
    }
    return {};
  }

  function setSuspended({ AutoScalingGroupName }, processes) {
    groupNamed(AutoScalingGroupName).SuspendedProcesses = processes.map((ProcessName) => ({ ProcessName }));
    return {};
  }

  const actions = {
    DescribeAutoScalingGroups(input) {
      const groups = (input.AutoScalingGroupNames ?? [...state.groups.keys()])
        .flatMap((name) => state.groups.get(name) ?? [])
        .map((group) => (input.IncludeInstances === 'false' ? { ...group, Instances: undefined } : group));
      return page('AutoScalingGroups', groups, input);
    },
    DescribeInstanceRefreshes(input) {
      const { AutoScalingGroupName } = groupNamed(input.AutoScalingGroupName);
      return page('InstanceRefreshes', state.refreshes.get(AutoScalingGroupName) ?? [], input);
    },
    DescribeLifecycleHooks: () => ({ LifecycleHooks: state.hooks }),
    UpdateAutoScalingGroup({
      TerminationPolicies,
      [RETENTION]: TerminateHookAbandon,
      MinSize,
      MaxSize,
      DesiredCapacity,
      ...settings
    }) {
      const group = groupNamed(settings.AutoScalingGroupName);
      if (TerminationPolicies?.length) {
        checkPolicies(TerminationPolicies, group, state.callable);
        group.TerminationPolicies = TerminationPolicies;
      }
      if (TerminateHookAbandon) group.InstanceLifecyclePolicy = { RetentionTriggers: { TerminateHookAbandon } };
      Object.assign(group, settings);
      return resize(group, { MinSize, MaxSize, DesiredCapacity });
    },
    SetDesiredCapacity: ({ AutoScalingGroupName, DesiredCapacity }) =>
      resize(groupNamed(AutoScalingGroupName), { DesiredCapacity }),
    SuspendProcesses: (input) => setSuspended(input, input.ScalingProcesses),
    ResumeProcesses: (input) => setSuspended(input, []),
    RecordLifecycleActionHeartbeat: () => ({}),
    CompleteLifecycleAction: removeInstance,
    TerminateInstanceInAutoScalingGroup: removeInstance,
  };

  return Object.assign(state, {
    serve(action, input) {
      state.seen.push({ action, input });
      const act = () => perform(actions)(action, input);
      return (state.on[action] ?? act)(act, input);
    },
    actions,
    page,
    inputsOf: (name) => state.seen.filter(({ action }) => action === name).map(({ input }) => input),

    /** Each instance has an `id`, and may have a `zone` and any of AWS's fields. */
    addGroup(name, instances = [], settings = {}) {
      const group = {
        AutoScalingGroupName: name,
        AutoScalingGroupARN: `arn:aws:autoscaling:${LOCAL_REGION}:${LOCAL_ACCOUNT}:autoScalingGroup:0:autoScalingGroupName/${name}`,
        ServiceLinkedRoleARN: ROLE_ARN,
        TerminationPolicies: ['Default'],
        MinSize: 0,
        MaxSize: instances.length,
        DesiredCapacity: instances.length,
        Instances: instances.map(({ id, zone = 'us-east-1a', ...fields }) => ({
          InstanceId: id,
          AvailabilityZone: zone,
          LifecycleState: 'InService',
          HealthStatus: 'Healthy',
          ProtectedFromScaleIn: false,
          ...fields,
        })),
        ...settings,
      };
      state.groups.set(name, group);
      return group;
    },
  });
}

/** Serves a `fakeAutoScaling` on loopback. */
export async function startAutoScaling() {
  const fake = fakeAutoScaling();
  return Object.assign(fake, await startQueryServer(fake.serve));
}

/** Puts a group of the model, and its machines in EC2, behind a server from `startAutoScaling`. */
export function serveModel(server, model) {
  Object.assign(server.actions, modelActions(model, { page: server.page }));
}
