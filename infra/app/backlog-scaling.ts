import { Duration } from 'aws-cdk-lib';
import {
  AdjustmentType,
  type AutoScalingGroup,
  MetricAggregationType,
  StepScalingAction,
} from 'aws-cdk-lib/aws-autoscaling';
import { Alarm, ComparisonOperator, MathExpression, Stats, TreatMissingData } from 'aws-cdk-lib/aws-cloudwatch';
import { AutoScalingAction } from 'aws-cdk-lib/aws-cloudwatch-actions';
import type { IQueue } from 'aws-cdk-lib/aws-sqs';
import { Construct } from 'constructs';

/** Auto Scaling's limit on the steps of a policy. */
export const MAX_STEPS = 20;
const QUIET_MINUTES = 5;

/**
 * Sets the group's size to the number of jobs, waiting or running. It may shrink the group at any moment, since the
 * fence picks who goes. Tracking a backlog per instance would divide by zero at zero, and never start.
 */
export class BacklogScaling extends Construct {
  constructor(scope: Construct, id: string, autoScalingGroup: AutoScalingGroup, queue: IQueue, maxCapacity: number) {
    super(scope, id);
    const period = Duration.minutes(1);
    const metric = new MathExpression({
      label: 'Jobs waiting or running',
      expression: 'waiting + running',
      period,
      usingMetrics: {
        waiting: queue.metricApproximateNumberOfMessagesVisible({ period, statistic: Stats.MAXIMUM }),
        running: queue.metricApproximateNumberOfMessagesNotVisible({ period, statistic: Stats.MAXIMUM }),
      },
    });
    const resize = (name: string, comparisonOperator: ComparisonOperator, minutes: number): StepScalingAction => {
      const action = new StepScalingAction(this, name, {
        autoScalingGroup,
        adjustmentType: AdjustmentType.EXACT_CAPACITY,
        metricAggregationType: MetricAggregationType.MAXIMUM,
        estimatedInstanceWarmup: Duration.minutes(3),
      });
      new Alarm(this, `${name}Alarm`, {
        metric,
        comparisonOperator,
        threshold: 1,
        evaluationPeriods: minutes,
        treatMissingData: TreatMissingData.NOT_BREACHING,
      }).addAlarmAction(new AutoScalingAction(action));
      return action;
    };

    // A step's bounds count from the threshold.
    const follow = resize('Follow', ComparisonOperator.GREATER_THAN_OR_EQUAL_TO_THRESHOLD, 1);
    for (let jobs = 1; jobs <= maxCapacity; jobs++) {
      follow.addAdjustment({
        lowerBound: jobs - 1,
        upperBound: jobs < maxCapacity ? jobs : undefined,
        adjustment: jobs,
      });
    }
    resize('Empty', ComparisonOperator.LESS_THAN_THRESHOLD, QUIET_MINUTES).addAdjustment({
      upperBound: 0,
      adjustment: 0,
    });
  }
}
