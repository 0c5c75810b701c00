import {
  CloudWatchClient,
  type CompositeAlarm,
  type MetricAlarm,
  paginateDescribeAlarms,
} from '@aws-sdk/client-cloudwatch';
import type { AlarmFacts } from '../core/deployment.ts';
import { METRICS } from '../core/names.ts';
import { MINUTE } from '../core/timing.ts';
import { call } from './call.ts';
import { connections } from './connections.ts';

function watches(alarm: MetricAlarm, group: string): boolean {
  return [alarm, ...(alarm.Metrics ?? []).map(({ MetricStat }) => MetricStat?.Metric)].some(
    (metric) =>
      metric?.Namespace === METRICS.namespace &&
      metric.Dimensions?.some(({ Name, Value }) => Name === METRICS.groupDimension && Value === group),
  );
}

/**
 * Returns the alarms in a composite alarm's rule. A rule gives a name or an ARN, with or without quotes: `ALARM("name")
 * OR ALARM(arn)`.
 */
function alarmsIn({ AlarmRule = '' }: CompositeAlarm): string[] {
  return [...AlarmRule.matchAll(/\bALARM\(\s*(?:"([^"]*)"|([^\s)]+))\s*\)/g)].map(
    ([, quoted, bare]) => quoted ?? bare ?? '',
  );
}

/**
 * Finds the alarms on a group's idlefence metrics. It lists all alarms, because no filter finds those that use metric
 * math.
 */
export function describeAlarms(group: string): Promise<AlarmFacts[]> {
  const client = new CloudWatchClient(connections());
  return call('cloudwatch:DescribeAlarms', MINUTE, async (options) => {
    const pages = await Array.fromAsync(
      paginateDescribeAlarms({ client, pageSize: 100 }, { AlarmTypes: ['MetricAlarm', 'CompositeAlarm'] }, options),
    );
    const composites = pages
      .flatMap(({ CompositeAlarms = [] }) => CompositeAlarms)
      .map((alarm) => ({ alarm, children: alarmsIn(alarm) }));
    function notifies(alarm: MetricAlarm | CompositeAlarm, seen = new Set<object>()): boolean {
      if (seen.has(alarm)) return false;
      seen.add(alarm);
      if (alarm.ActionsEnabled !== false && alarm.AlarmActions?.length) return true;
      const isThis = (child: string): boolean => child === alarm.AlarmName || child === alarm.AlarmArn;
      return composites.some((parent) => parent.children.some(isThis) && notifies(parent.alarm, seen));
    }
    return pages
      .flatMap(({ MetricAlarms = [] }) => MetricAlarms)
      .filter((alarm) => watches(alarm, group))
      .map((alarm) => ({ name: alarm.AlarmName ?? '', notifies: notifies(alarm) }));
  });
}
