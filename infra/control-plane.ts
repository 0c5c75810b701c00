import { Duration, Token } from 'aws-cdk-lib';
import { type Alarm, type Dashboard, Metric, type MetricOptions, Stats } from 'aws-cdk-lib/aws-cloudwatch';
import type { ITable } from 'aws-cdk-lib/aws-dynamodb';
import type { Grant, IGrantable } from 'aws-cdk-lib/aws-iam';
import type { Alias, Architecture, Function as LambdaFunction } from 'aws-cdk-lib/aws-lambda';
import type { RetentionDays } from 'aws-cdk-lib/aws-logs';
import type { IQueue } from 'aws-cdk-lib/aws-sqs';
import { Construct, DependencyGroup, type IDependable } from 'constructs';
import { METRICS } from '../lib/core/names.ts';
import { readSetting } from '../lib/core/settings.ts';
import { envName } from '../lib/core/spelling.ts';
import type { PolicyOptions } from '../lib/policy/settings.ts';
import { readQueues } from './checks/queues.ts';
import { checked, refuse } from './checks/synth.ts';
import { warnOfEndlessRetries, warnOfSilentAlarms } from './checks/warnings.ts';
import { Alarms } from './parts/alarms.ts';
import { dashboard } from './parts/dashboard.ts';
import { Deployment } from './parts/deployment.ts';
import { keepLogicalIds } from './parts/former-path.ts';
import { PolicyFunction } from './parts/policy-function.ts';
import { setPolicyVariable } from './parts/policy-variable.ts';
import { Reconciler } from './parts/reconciler.ts';
import { grantList, recordsTable } from './parts/records-table.ts';
import { type ReplaceOutdatedProps, readSurge } from './parts/rollout.ts';
import { type GuardProps, readSafeguards } from './parts/safeguards.ts';
import { Scaling, type ScalingProps } from './parts/scaling.ts';
import { ServiceRole } from './parts/service-role.ts';
import { grantQueue, grantRecords, type RecordAccess } from './parts/worker-access.ts';

export interface CommonProps extends PolicyOptions, GuardProps {
  /** The queue that the workers take jobs from, or a list with the most urgent first. @default none: workers are granted their records only */
  readonly queue?: IQueue | readonly IQueue[];
  /** Sizes the fleet from the queue's backlog, between the group's minimum and maximum. @default you scale the group yourself */
  readonly scaling?: ScalingProps;
  /** Replaces the instances whenever the launch template changes: it launches first, and lets old ones finish their jobs. @default false */
  readonly replaceOutdated?: boolean | ReplaceOutdatedProps;
  /** Which records a worker may touch. Task roles need `any-instance`. @default 'own' */
  readonly recordAccess?: RecordAccess;
  /** Another fence's table, or one from `idlefence create-table`. @default a new table, deleted with the stack */
  readonly table?: ITable;
  /** Your own function, written with `createHandler`. It is given the table and the rules. @default the prebuilt function */
  readonly handler?: LambdaFunction;
  /** The architecture of the prebuilt policy and the reconciler. @default Architecture.X86_64 */
  readonly architecture?: Architecture;
  /** How many copies of the function are kept warm. @default none */
  readonly provisionedConcurrency?: number;
  /** How long the prebuilt functions' logs are kept. @default RetentionDays.ONE_MONTH */
  readonly logRetention?: RetentionDays;
  /** For a fence that you rename or move: its path in the stack when it was first deployed, such as `'Fence'`. @default none */
  readonly formerPath?: string;
  /** For a group that runs as `AWSServiceRoleForAutoScaling_SUFFIX`. A missing role is created. @default none */
  readonly serviceLinkedRoleSuffix?: string;
  /** The service-linked role that the group runs as, where you create it yourself. @default the account's own */
  readonly serviceLinkedRoleArn?: string;
}

export interface IdleFenceControlPlaneProps extends CommonProps {
  /** The name of the Auto Scaling group. */
  readonly groupName: string;
}

function checkProps(scope: Construct, props: IdleFenceControlPlaneProps): void {
  const { groupName, recordAccess = 'own' } = props;
  if (!Token.isUnresolved(groupName)) checked(scope, () => readSetting('group', groupName ?? '', {}));
  if (recordAccess !== 'own' && recordAccess !== 'any-instance') {
    refuse(scope, `recordAccess is ${JSON.stringify(recordAccess)}. Use 'own' or 'any-instance'.`);
  }
  if (props.serviceLinkedRoleArn !== undefined && props.serviceLinkedRoleSuffix !== undefined) {
    refuse(scope, "The service-linked role's ARN is given already. Remove serviceLinkedRoleSuffix.");
  }
}

/**
 * The table, the termination policy and the reconciler, for a group that already exists. It adds the termination hook
 * to the group, and has the group retain an instance whose hook times out.
 */
export class IdleFenceControlPlane extends Construct {
  readonly table: ITable;
  /** The termination policy's function. */
  readonly handler: LambdaFunction;
  /** The alias of that function. Its ARN goes first among the group's termination policies. */
  readonly alias: Alias;
  /** The role that may call the alias. */
  readonly serviceLinkedRoleArn: string;
  /** What must exist before a group names the alias, and until that group is gone. */
  readonly ready: IDependable;
  /** The table and the queues, as the variables that a worker reads. */
  readonly workerEnvironment: Readonly<Record<string, string>>;
  /** Serves the hook, sets protection, removes dead records and publishes the fleet's metrics. */
  readonly reconciler: LambdaFunction;
  readonly alarms: readonly Alarm[];
  /** The dashboard, unless `dashboard` is false. */
  readonly dashboard?: Dashboard;
  protected readonly queues: readonly IQueue[];
  readonly #props: IdleFenceControlPlaneProps;

  constructor(scope: Construct, id: string, props: IdleFenceControlPlaneProps) {
    super(scope, id);
    checkProps(this, props);
    this.#props = props;
    const queues = readQueues(this, props.queue);
    this.queues = queues;
    this.table = props.table ?? recordsTable(this, 'Table');

    const role =
      props.serviceLinkedRoleArn ??
      new ServiceRole(this, 'ServiceRole', props.serviceLinkedRoleSuffix, props.logRetention);
    this.serviceLinkedRoleArn = typeof role === 'string' ? role : role.roleArn;
    const policy = new PolicyFunction(this, 'Policy', {
      ...props,
      table: this.table,
      callerArn: this.serviceLinkedRoleArn,
    });
    if (typeof role !== 'string') policy.permission.node.addDependency(role);
    this.handler = policy.function;
    setPolicyVariable(this, this.handler, props);
    this.alias = policy.alias;
    this.ready = new DependencyGroup(policy.permission);
    this.workerEnvironment = {
      [envName('table')]: this.table.tableName,
      ...(queues.length > 0 && { [envName('queueUrl')]: queues.map(({ queueUrl }) => queueUrl).join(',') }),
    };

    const safeguards = readSafeguards(this, props);
    const parts = { table: this.table, aliasArn: this.alias.functionArn, safeguards, surge: readSurge(this, props) };
    const reconciler = new Reconciler(this, 'Reconciler', { ...props, ...parts });
    this.reconciler = reconciler.function;
    if (!safeguards.shadow) setPolicyVariable(this, this.reconciler, props);
    const scaled = { ...props, reconciler: this.reconciler, queues };
    const scaling = props.scaling && new Scaling(this, 'Scaling', props.scaling, scaled);
    const monitored = {
      safeguards,
      scaling,
      alias: this.alias,
      reconciler: this.reconciler,
      metric: this.metric.bind(this),
    };
    this.alarms = new Alarms(this, 'Alarms', {
      ...monitored,
      actions: props.alarmActions,
      topic: props.alarmTopic,
    }).all;
    if (props.dashboard !== false) this.dashboard = dashboard(this, 'Dashboard', monitored, this.alarms);
    warnOfSilentAlarms(this, this.alarms);
    for (const queue of queues) warnOfEndlessRetries(this, queue);

    const own = { table: props.table ? undefined : this.table, policy, reconciler };
    new Deployment(this, 'Deployment', { ...props, ...own, safeguards });
    if (props.formerPath !== undefined) keepLogicalIds(this, props.formerPath);
  }

  /** Grants all that a worker does: to its record, and to the queues. */
  grantWorker(grantee: IGrantable): Grant {
    const { recordAccess = 'own' } = this.#props;
    const records = grantRecords(this, this.table, grantee, recordAccess);
    return this.queues.reduce((granted, queue) => granted.combine(grantQueue(queue, grantee)), records);
  }

  /** Grants reading every record, and the index. */
  grantRead(grantee: IGrantable): Grant {
    return this.table.grantReadData(grantee).combine(grantList(this.table, grantee));
  }

  /** One of the policy's or the reconciler's metrics for this group. By default, its sum over 5 minutes. */
  metric(metricName: string, options?: MetricOptions): Metric {
    const dimensionsMap = { service: METRICS.service, [METRICS.groupDimension]: this.#props.groupName };
    const defaults = { statistic: Stats.SUM, period: Duration.minutes(5), dimensionsMap };
    return new Metric({ namespace: METRICS.namespace, metricName, ...defaults, ...options }).attachTo(this);
  }

  /** The capacity that Auto Scaling wants removed. It asks again and again, so the default is the maximum. */
  metricCapacityWanted(options?: MetricOptions): Metric {
    return this.metric(METRICS.wanted, { statistic: Stats.MAXIMUM, ...options });
  }

  /** The instances that the policy answered with. */
  metricInstancesReturned(options?: MetricOptions): Metric {
    return this.metric(METRICS.returned, options);
  }

  /** The busy instances that are finishing their jobs in order to leave. The default is the maximum. */
  metricInstancesCordoned(options?: MetricOptions): Metric {
    return this.metric(METRICS.cordoned, { statistic: Stats.MAXIMUM, ...options });
  }

  /** 1 while an instance refresh is expected to run into its one-hour limit. The default is the maximum. */
  metricRefreshAtRisk(options?: MetricOptions): Metric {
    return this.metric(METRICS.refreshAtRisk, { statistic: Stats.MAXIMUM, ...options });
  }

  /** The instances that were kept without being known to be busy. The default is the maximum. */
  metricInstancesInDoubt(options?: MetricOptions): Metric {
    return this.metric(METRICS.inDoubt, { statistic: Stats.MAXIMUM, ...options });
  }

  /** The calls that met bad input, an error or their deadline. */
  metricPolicyFaults(options?: MetricOptions): Metric {
    return this.metric(METRICS.faults, options);
  }
}
