import {
  Alarm,
  ComparisonOperator,
  type CreateAlarmOptions,
  type IAlarmAction,
  type IMetric,
  MathExpression,
  type Metric,
  type MetricOptions,
  Stats,
  TreatMissingData,
} from 'aws-cdk-lib/aws-cloudwatch';
import { SnsAction } from 'aws-cdk-lib/aws-cloudwatch-actions';
import type { IFunction, Function as LambdaFunction } from 'aws-cdk-lib/aws-lambda';
import type { ITopic } from 'aws-cdk-lib/aws-sns';
import { Construct } from 'constructs';
import { FLEET_METRICS, METRICS, ROLLOUT_METRICS, SCALING_METRICS } from '../../lib/core/names.ts';
import { HOUR, SECOND } from '../../lib/core/timing.ts';
import type { Safeguards } from './safeguards.ts';
import type { Scaling } from './scaling.ts';

/** What the alarms and the dashboard look at. */
export interface Monitored {
  readonly safeguards: Safeguards;
  readonly scaling?: Scaling;
  readonly reconciler: LambdaFunction;
  /** The alias of the policy's function. */
  readonly alias: IFunction;
  metric(name: string, options: MetricOptions): Metric;
}

export interface AlarmsProps extends Monitored {
  readonly actions?: readonly IAlarmAction[];
  readonly topic?: ITopic;
}

/** A call is slow at half of Auto Scaling's 2 s. The policy gives up soon after. */
export const SLOW_CALL_MS = SECOND;

/**
 * An alarm takes this many periods of 5 minutes, which is longer than an instance takes to boot or a worker to restart.
 */
const PERIODS = 3;

/**
 * idlefence keeps an instance whenever it is in doubt, which costs money. These alarms tell a person when that happens.
 */
export class Alarms extends Construct {
  readonly all: Alarm[] = [];
  readonly #props: AlarmsProps;

  constructor(scope: Construct, id: string, props: AlarmsProps) {
    super(scope, id);
    this.#props = props;
    const { safeguards, metric } = props;
    const add = (name: keyof typeof FLEET_METRICS, alarmDescription: string, threshold = 0): void => {
      const monitored = metric(FLEET_METRICS[name], { statistic: name === 'faults' ? Stats.MAXIMUM : Stats.MINIMUM });
      const onNoData = name === 'missing' && { evaluationPeriods: 2, treatMissingData: TreatMissingData.BREACHING };
      this.#add(FLEET_METRICS[name], monitored, { alarmDescription, threshold, ...onNoData });
    };
    add(
      'missing',
      'The termination policy, hook, retention or protection is off the group, or the reconciler does not run.',
    );
    add('faults', "The reconciler keeps failing. Its log's step-failed lines say why.");
    add('silent', "An instance's worker has stopped, so it takes no job and is not scaled in. Read that worker's log.");
    add('unknown', 'An instance has no record, so it is not scaled in. Start its worker, or terminate it.');
    add('orphaned', 'A stopped worker has left a hold, which keeps its instance. Start the worker, or reboot.');
    add('failing', 'A worker keeps failing its jobs, so its instance may be broken. `idlefence status` names it.');
    add(
      'oldestJob',
      'A job has run for longer than longestJob, and may be hung. `idlefence status` names its instance.',
      safeguards.longestJobMs / SECOND,
    );
    const overdueSeconds = (safeguards.longestJobMs + HOUR) / SECOND;
    add('aboveDesired', 'The group has been above its desired capacity for longer than any job runs.', overdueSeconds);
    if (safeguards.hook) {
      add(
        'overdue',
        "A terminating instance has waited too long for a job, which may be hung. The reconciler's hook-overdue lines name it.",
      );
      add('retained', 'An instance whose hook timed out is still running, and billed. `idlefence explain` says why.');
    }
    if (!safeguards.shadow) {
      this.#add(ROLLOUT_METRICS.stopped, metric(ROLLOUT_METRICS.stopped, { statistic: Stats.MAXIMUM }), {
        alarmDescription: 'A roll-out has stopped, so old instances still run. `idlefence replace --watch` says why.',
        evaluationPeriods: 1,
      });
    }
    if (safeguards.policy) this.#watchPolicy();
    if (props.scaling) this.#watchScaling();
  }

  #watchScaling(): void {
    const { metric } = this.#props;
    // The reconciler publishes this metric only when it has sized the fleet, so what counts is that it is there.
    this.#add('ScalingStopped', metric(SCALING_METRICS.wanted, { statistic: Stats.SAMPLE_COUNT }), {
      alarmDescription:
        "The fleet is not being sized, so jobs may wait and idle instances stay. The reconciler's log says why.",
      comparisonOperator: ComparisonOperator.LESS_THAN_THRESHOLD,
      threshold: 1,
      evaluationPeriods: 2,
      treatMissingData: TreatMissingData.BREACHING,
    });
  }

  #watchPolicy(): void {
    const { alias, metric } = this.#props;
    // A function that crashes, times out or is throttled publishes nothing itself.
    const failures = new MathExpression({
      label: 'Failed calls',
      expression: 'FILL(faults, 0) + FILL(errors, 0) + FILL(throttles, 0)',
      usingMetrics: {
        faults: metric(METRICS.faults, {}),
        errors: alias.metricErrors(),
        throttles: alias.metricThrottles(),
      },
    });
    this.#add('PolicyFailing', failures, {
      alarmDescription: "The termination policy keeps failing, so the group may not shrink. Its log's fault says why.",
    });
    this.#add('PolicySlow', alias.metricDuration({ statistic: Stats.p(90) }), {
      alarmDescription: "The policy's calls come near their deadline. Look for a slow rule, or a throttled table.",
      threshold: SLOW_CALL_MS,
    });
    this.#add(METRICS.refreshAtRisk, metric(METRICS.refreshAtRisk, { statistic: Stats.MINIMUM }), {
      alarmDescription:
        'An instance refresh is expected to fail at its one-hour deadline. Use `idlefence replace --outdated`.',
      evaluationPeriods: 1,
    });
  }

  #add(id: string, metric: IMetric, options: Partial<CreateAlarmOptions>): void {
    const { actions = [], topic } = this.#props;
    const alarm = new Alarm(this, id, {
      metric,
      comparisonOperator: ComparisonOperator.GREATER_THAN_THRESHOLD,
      threshold: 0,
      evaluationPeriods: PERIODS,
      treatMissingData: TreatMissingData.NOT_BREACHING,
      ...options,
    });
    if (actions.length > 0) alarm.addAlarmAction(...actions);
    if (topic) {
      alarm.addAlarmAction(new SnsAction(topic));
      alarm.addOkAction(new SnsAction(topic));
    }
    this.all.push(alarm);
  }
}
