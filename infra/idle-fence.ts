import { Duration, Lazy } from 'aws-cdk-lib';
import type { AutoScalingGroup } from 'aws-cdk-lib/aws-autoscaling';
import { type IRole, UnknownPrincipal } from 'aws-cdk-lib/aws-iam';
import type { Construct } from 'constructs';
import { envName } from '../lib/core/spelling.ts';
import { MINUTE, UNKNOWN_GRACE_MS } from '../lib/core/timing.ts';
import { checkGroup, groupResource } from './checks/group-checks.ts';
import { runsOtherWork } from './checks/other-work.ts';
import { refuse } from './checks/synth.ts';
import { checkWeights, weightsOf } from './checks/weights.ts';
import { type CommonProps, IdleFenceControlPlane } from './control-plane.ts';
import { attachPolicy, dependOnNetwork, detachPolicy } from './parts/attachment.ts';
import { Drain } from './parts/empty-group.ts';
import { guardsOf } from './parts/safeguards.ts';
import { WorkerInstall } from './worker-install/worker-install.ts';
import type { WorkerProps } from './worker-install/worker-props.ts';

export interface IdleFenceProps extends CommonProps {
  /** The group to fence, in the same stack. */
  readonly autoScalingGroup: AutoScalingGroup;
  /** Installs the worker from the group's user data, on Amazon Linux 2023 or an image that has Node 22. @default you run the worker yourself */
  readonly worker?: WorkerProps;
  /** The instances' role, where the launch template is imported. @default the group's role */
  readonly instanceRole?: IRole;
}

/** For an instance that is still booting when the deletion starts, takes a job at the last moment, and must settle it. */
const DRAIN_MARGIN_MS = UNKNOWN_GRACE_MS + 5 * MINUTE;

/** Lets an Auto Scaling group scale in without killing a running job. */
export class IdleFence extends IdleFenceControlPlane {
  constructor(scope: Construct, id: string, props: IdleFenceProps) {
    const { autoScalingGroup, queue, worker, logRetention } = props;
    const group = groupResource(scope, autoScalingGroup);
    const serviceLinkedRoleArn = props.serviceLinkedRoleArn ?? group.serviceLinkedRoleArn;
    const weights = props.weights ?? weightsOf(group);
    const guards = guardsOf(scope, props, worker?.jobTimeout);
    const longestJob = Duration.millis(guards.longestJobMs);
    super(scope, id, { ...props, longestJob, groupName: group.ref, serviceLinkedRoleArn, weights });

    // Left unset for the default role, so that adding a fence changes no more of a group than it must.
    if (serviceLinkedRoleArn ?? props.serviceLinkedRoleSuffix) group.serviceLinkedRoleArn ??= this.serviceLinkedRoleArn;
    if (guards.policy) attachPolicy(this, group);
    else detachPolicy(group);
    if (guards.protection) group.newInstancesProtectedFromScaleIn = true;
    checkGroup(this, group, guards, worker !== undefined);
    if (guards.policy && !props.weights) checkWeights(this, group, weights);

    const role = props.instanceRole ?? autoScalingGroup.grantPrincipal;
    if (role instanceof UnknownPrincipal) {
      refuse(this, "The instances' role is not known. Give the launch template a role, or give instanceRole.");
    }
    // Auto Scaling tests the permission on the alias at the moment that the group names it.
    group.node.addDependency(this.ready, this.grantWorker(role), ...(queue ? [queue] : []));
    dependOnNetwork(group);
    if (worker) {
      // Asked at synth, since a load balancer or a cluster can be attached after the fence is made.
      const isOnlyWork = (): boolean => !guards.shadow && (props.workerInstalled ?? !runsOtherWork(autoScalingGroup));
      const environment = this.workerEnvironment;
      new WorkerInstall(this, 'Worker', { group: autoScalingGroup, role, worker, environment, isOnlyWork });
      this.reconciler.addEnvironment(
        envName('workerInstalled'),
        Lazy.uncachedString({ produce: () => `${isOnlyWork()}` }),
      );
    }
    if (guards.shadow) return;
    const patienceMs = guards.longestJobMs + DRAIN_MARGIN_MS;
    const drain = new Drain(this, 'Drain', { group, table: this.table, patienceMs, logRetention });
    // The instances that the drain terminates wait on the hook, so the reconciler must outlast it.
    drain.node.findChild('Wait1').node.addDependency(this.node.findChild('Reconciler'));
  }
}
