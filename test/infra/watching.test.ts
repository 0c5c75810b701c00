import { UpdatePolicy } from 'aws-cdk-lib/aws-autoscaling';
import { expect, test } from 'vitest';
import { chooseStack } from '../../infra/app/choose-stack.ts';
import { FLEET_METRICS, METRICS, ROLLOUT_METRICS, SCALING_METRICS, SHADOW_METRICS } from '../../lib/core/names.ts';
import { readReconcilerSettings } from '../../lib/reconciler/settings.ts';
import { deploymentOf } from '../support/deployment.ts';
import { actionsIn, arnIn } from '../support/iam.ts';
import { newApp, userStack } from '../support/stacks.ts';

const TOPIC = 'arn:aws:sns:us-east-1:123456789012:pager';
const widgetsIn = (deployment) => JSON.parse(deployment.all('Dashboard')[0].Properties.DashboardBody).widgets;
const metricsIn = (deployment) => widgetsIn(deployment).flatMap(({ properties }) => properties.metrics ?? []);
const existing = (context) => deploymentOf(chooseStack(newApp({ group: 'workers', ...context })));

test('the dashboard shows every alarm and every metric, of this group, and the topic hears of each alarm', () => {
  const deployment = existing({ alarmTopicArn: TOPIC, queueArn: arnIn('sqs', 'jobs'), targetWait: '30s' });
  const { namespace, service, groupDimension, ...ofPolicy } = METRICS;
  const ours = metricsIn(deployment).filter(([space]) => space === namespace);
  expect(new Set(ours.map(([, name]) => name))).toEqual(
    new Set([ofPolicy, FLEET_METRICS, SCALING_METRICS, ROLLOUT_METRICS].flatMap(Object.values)),
  );
  for (const metric of ours) expect(metric.slice(2, 6)).toEqual([groupDimension, 'workers', 'service', service]);
  const alarms = deployment.all('Alarm');
  expect(widgetsIn(deployment)[0].properties.alarms).toHaveLength(alarms.length);
  for (const { Properties } of alarms) expect(Properties).toMatchObject({ AlarmActions: [TOPIC], OKActions: [TOPIC] });

  const failing = deployment.get('FenceAlarmsPolicyFailing').Properties.Metrics;
  expect(failing.flatMap(({ MetricStat }) => MetricStat?.Metric.MetricName ?? [])).toEqual([
    'PolicyFaults',
    'Errors',
    'Throttles',
  ]);
  expect(deployment.get('FenceAlarmsPolicySlow').Properties).toMatchObject({ MetricName: 'Duration', Threshold: 1000 });
  expect(deployment.get('FenceAlarmsRefreshAtRisk').Properties.MetricName).toBe(METRICS.refreshAtRisk);
});

test('an overdue wait has an alarm wherever there is a hook', () => {
  const overdue = (context) =>
    existing(context)
      .all('Alarm')
      .filter(({ name }) => name.endsWith('FleetOverdue'));
  expect(overdue()).toMatchObject([{ Properties: { MetricName: 'FleetOverdue', Threshold: 0 } }]);
  expect(overdue({ terminationHook: 'false' })).toEqual([]);
});

test('a job past longestJob, a failing worker and a retained instance each have an alarm', () => {
  const deployment = existing({ longestJob: '3h' });
  const thresholdOf = (name) => deployment.get(`FenceAlarms${name}`).Properties.Threshold;
  expect(['SecondsOldestJob', 'FleetFailing', 'FleetRetained'].map(thresholdOf)).toEqual([3 * 3600, 0, 0]);
});

test('the dashboard can be left out', () => {
  expect(existing({ dashboard: 'false' }).all('Dashboard')).toEqual([]);
});

test('in shadow mode the group keeps its policies, and nothing may act on it', () => {
  const group = { terminationPolicies: ['OldestInstance'], updatePolicy: UpdatePolicy.rollingUpdate() };
  const fenced = deploymentOf(userStack({ group, fence: { shadow: true, centralProtection: true } }).stack);
  const { TerminationPolicies, NewInstancesProtectedFromScaleIn } = fenced.get('WorkersASG').Properties;
  expect([TerminationPolicies, NewInstancesProtectedFromScaleIn]).toEqual([['OldestInstance'], undefined]);
  expect(fenced.all('Function').filter(({ name }) => name.includes('Drain'))).toEqual([]);

  for (const deployment of [fenced, existing({ shadow: 'true' })]) {
    expect(deployment.all('LifecycleHook')).toEqual([]);
    const { Variables } = deployment.get('FenceReconcilerFunction').Properties.Environment;
    expect(readReconcilerSettings({}, Variables).shadow).toBe(true);
    const actions = actionsIn(deployment.statementsOf('FenceReconcilerRole'));
    expect(actions).toContain('autoscaling:DescribeScalingActivities');
    expect(actions.filter((action) => /^autoscaling:(?!Describe)/.test(action))).toEqual([]);
    expect(metricsIn(deployment).map(([, name]) => name)).toEqual(
      expect.arrayContaining(Object.values(SHADOW_METRICS)),
    );
  }
});
