import { Duration, Lazy } from 'aws-cdk-lib';
import type { AutoScalingGroup } from 'aws-cdk-lib/aws-autoscaling';
import { type IRole, UnknownPrincipal } from 'aws-cdk-lib/aws-iam';
import type { Construct } from 'constructs';
import { checkQueueWeights } from '../lib/core/settings.ts';
import { envName } from '../lib/core/spelling.ts';
import { MINUTE, UNKNOWN_GRACE_MS } from '../lib/core/timing.ts';
import { checkGroup, groupResource } from './checks/group-checks.ts';
import { runsOtherWork } from './checks/other-work.ts';
import { checked, refuse } from './checks/synth.ts';
import { checkWeights, readWeights } from './checks/weights.ts';
import { type CommonProps, IdleFenceControlPlane } from './control-plane.ts';
import { attachPolicy, dependOnNetwork, detachPolicy } from './parts/attachment.ts';
import { EmptyGroup } from './parts/empty-group.ts';
import { readSafeguards } from './parts/safeguards.ts';
import { WorkerInstall } from './worker-install/worker-install.ts';
import type { AgentProps, WorkerProps } from './worker-install/worker-props.ts';

export interface IdleFenceProps extends CommonProps {
  /** The group to fence, in the same stack. */
  readonly autoScalingGroup: AutoScalingGroup;
  /** Installs the worker from the group's user data, on Amazon Linux 2023 or an image that has Node 22. @default you run the worker yourself */
  readonly worker?: WorkerProps;
  /** Installs `idlefence agent` in the same way, for CI runners, Celery and other programs that take holds. @default false */
  readonly agent?: boolean | AgentProps;
  /** The instances' role, where the launch template is imported. @default the group's role */
  readonly instanceRole?: IRole;
}

/**
 * The deletion waits this much longer than the longest job. An instance may still be booting when it starts, take a job
 * at the last moment, and then have to delete its message.
 */
const DELETION_MARGIN_MS = UNKNOWN_GRACE_MS + 5 * MINUTE;

/** Lets an Auto Scaling group scale in without killing a running job. */
export class IdleFence extends IdleFenceControlPlane {
  constructor(scope: Construct, id: string, props: IdleFenceProps) {
    const { autoScalingGroup, worker, logRetention } = props;
    const agent = props.agent === true ? {} : props.agent || undefined;
    const installs = Boolean(worker ?? agent);
    const group = groupResource(scope, autoScalingGroup);
    const serviceLinkedRoleArn = props.serviceLinkedRoleArn ?? group.serviceLinkedRoleArn;
    const weights = props.weights ?? readWeights(group);
    const safeguards = readSafeguards(scope, props, worker?.jobTimeout);
    const longestJob = Duration.millis(safeguards.longestJobMs);
    super(scope, id, { ...props, longestJob, groupName: group.ref, serviceLinkedRoleArn, weights });

    // The default role is left unset, so that adding a fence changes no more of a group than it must.
    if (serviceLinkedRoleArn ?? props.serviceLinkedRoleSuffix) group.serviceLinkedRoleArn ??= this.serviceLinkedRoleArn;
    if (safeguards.policy) attachPolicy(this, group);
    else detachPolicy(group);
    if (safeguards.protection) group.newInstancesProtectedFromScaleIn = true;
    checkGroup(this, group, safeguards, installs);
    if (safeguards.policy && !props.weights) checkWeights(this, group, weights);

    const role = props.instanceRole ?? autoScalingGroup.grantPrincipal;
    if (role instanceof UnknownPrincipal) {
      refuse(this, "The instances' role is not known. Give the launch template a role, or give instanceRole.");
    }
    // Auto Scaling tests the permission on the alias at the moment that the group names it.
    group.node.addDependency(this.ready, this.grantWorker(role), ...this.queues);
    dependOnNetwork(group);
    if (installs) {
      // This is evaluated at synth, since a load balancer or a cluster can be attached after the fence is made.
      // The agent's clients are other work, which may go on without it.
      const isOnlyWork = (): boolean =>
        !safeguards.shadow && (props.workerInstalled ?? !(agent || runsOtherWork(autoScalingGroup)));
      const environment = this.workerEnvironment;
      new WorkerInstall(this, 'Worker', { group: autoScalingGroup, role, worker, agent, environment, isOnlyWork });
      checked(this, () => checkQueueWeights(worker?.queueWeights, this.queues.length));
      this.reconciler.addEnvironment(
        envName('workerInstalled'),
        Lazy.uncachedString({ produce: () => `${isOnlyWork()}` }),
      );
    }
    if (safeguards.shadow) return;
    const totalWaitMs = safeguards.longestJobMs + DELETION_MARGIN_MS;
    const emptyGroup = new EmptyGroup(this, 'Drain', { group, table: this.table, totalWaitMs, logRetention });
    // The instances that `EmptyGroup` terminates wait on the hook, so the reconciler must be deleted after it.
    emptyGroup.node.findChild('Wait1').node.addDependency(this.node.findChild('Reconciler'));
  }
}
