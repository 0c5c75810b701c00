import { Duration } from 'aws-cdk-lib';
import {
  type Alarm,
  AlarmStatusWidget,
  Dashboard,
  GraphWidget,
  type GraphWidgetProps,
  type IWidget,
  LogQueryWidget,
  type Metric,
  Stats,
} from 'aws-cdk-lib/aws-cloudwatch';
import type { Construct } from 'constructs';
import {
  FLEET_METRICS,
  METRICS,
  ROLLOUT_METRICS,
  SCALING_METRICS,
  SHADOW_METRICS,
  SIZED_EVENT,
} from '../../lib/core/names.ts';
import { SECOND } from '../../lib/core/timing.ts';
import { DEADLINE_MS } from '../../lib/policy/call.ts';
import { type Monitored, SLOW_CALL_MS } from './alarms.ts';

const FULL_WIDTH = 24;

const graph = (title: string, left: Metric[], props?: GraphWidgetProps): GraphWidget =>
  new GraphWidget({ title, left, width: FULL_WIDTH / 3, leftYAxis: { min: 0 }, ...props });

/** The backlog comes from SQS's own metrics and the reasons from the log, since both are there at no extra cost. */
function scalingRow({ scaling, reconciler, metric }: Monitored): IWidget[] {
  if (!scaling) return [];
  const perMinute = { statistic: Stats.MAXIMUM, period: Duration.minutes(1) };
  const backlog = scaling.queues.flatMap((queue) => [
    queue.metricApproximateNumberOfMessagesVisible({ ...perMinute, label: `Waiting in ${queue.queueName}` }),
    queue.metricApproximateNumberOfMessagesNotVisible({ ...perMinute, label: `In flight from ${queue.queueName}` }),
  ]);
  const slots = Object.values(SCALING_METRICS).map((name) => metric(name, perMinute));
  return [
    graph('The backlog and the slots', [...backlog, ...slots], { width: FULL_WIDTH / 2 }),
    new LogQueryWidget({
      title: 'Why the size is what it is',
      logGroupNames: [reconciler.logGroup.logGroupName],
      queryLines: [
        `filter event = "${SIZED_EVENT}"`,
        'fields @timestamp, desiredCapacity, reason, waiting, running, readySlots, bootingSlots, message',
        'sort @timestamp desc',
        'limit 50',
      ],
      width: FULL_WIDTH / 2,
    }),
  ];
}

/** The alarms, the fleet's size, the fleet as the reconciler sees it, the policy's calls, and roll-outs. */
export function dashboard(scope: Construct, id: string, monitored: Monitored, alarms: readonly Alarm[]): Dashboard {
  const { safeguards, alias, metric } = monitored;
  const by =
    (statistic: string) =>
    (...names: string[]): Metric[] =>
      names.map((name) => metric(name, { statistic }));
  const [sums, peaks, means] = [by(Stats.SUM), by(Stats.MAXIMUM), by(Stats.AVERAGE)];
  const { idle, busy, cordoned, claimed, silent, unknown, orphaned } = FLEET_METRICS;
  const { failing, overdue, retained, oldestJob, aboveDesired, missing, faults } = FLEET_METRICS;

  const shadow = [
    graph('Jobs killed, and those that idlefence would have saved', sums(...Object.values(SHADOW_METRICS)), {
      width: FULL_WIDTH,
    }),
  ];
  const rollout = [
    graph(
      'Old instances that a roll-out has left, and whether it has stopped',
      peaks(...Object.values(ROLLOUT_METRICS)),
      {
        width: FULL_WIDTH,
      },
    ),
  ];
  const fleet = [
    graph('Instances', means(busy, idle, cordoned, claimed, silent, unknown, orphaned), { stacked: true }),
    graph('The oldest running job, and time above desired capacity', peaks(oldestJob, aboveDesired), {
      leftAnnotations: [{ value: safeguards.longestJobMs / SECOND, label: 'longestJob' }],
    }),
    graph('What needs a person', peaks(silent, unknown, orphaned, failing, overdue, retained, missing, faults)),
  ];
  const policy = [
    graph('What the policy is asked, and gives', [
      ...peaks(METRICS.wanted, METRICS.cordoned, METRICS.inDoubt),
      ...sums(METRICS.returned),
    ]),
    graph(
      'Time to answer',
      [Stats.p(50), Stats.p(90), Stats.MAXIMUM].map((statistic) =>
        alias.metricDuration({ statistic, label: statistic }),
      ),
      {
        leftAnnotations: [
          { value: SLOW_CALL_MS, label: 'Alarm' },
          { value: DEADLINE_MS, label: 'The policy gives up' },
        ],
      },
    ),
    graph('Failed calls, and a refresh at risk', [
      ...sums(METRICS.faults),
      alias.metricErrors(),
      alias.metricThrottles(),
      ...peaks(METRICS.refreshAtRisk),
    ]),
  ];
  return new Dashboard(scope, id, {
    defaultInterval: Duration.hours(12),
    widgets: [
      [new AlarmStatusWidget({ title: 'Alarms', alarms: [...alarms], width: FULL_WIDTH })],
      safeguards.shadow ? shadow : [],
      scalingRow(monitored),
      fleet,
      safeguards.policy ? policy : [],
      safeguards.shadow ? [] : rollout,
    ].filter((row) => row.length > 0),
  });
}
