import { createServer } from 'node:http';
import { json } from 'node:stream/consumers';
import { expect, onTestFinished, test, vi } from 'vitest';
import { describeAlarms } from '../../../lib/aws/alarms.ts';
import { listen } from '../../../lib/local/servers/emulators.ts';

async function cloudWatch(reply) {
  const server = await listen(
    createServer(async (request, response) => {
      const [status, body] = reply(await json(request));
      response.writeHead(status).end(JSON.stringify(body));
    }),
  );
  vi.stubEnv('AWS_ENDPOINT_URL_CLOUDWATCH', server.url);
  onTestFinished(() => vi.unstubAllEnvs() && server.stop());
}

const metricOf = (Value) => ({ Namespace: 'idlefence', Dimensions: [{ Name: 'AutoScalingGroupName', Value }] });
const alarm = (AlarmName, more) => ({ AlarmName, AlarmArn: `arn:${AlarmName}`, ...metricOf('workers'), ...more });
const ACTS = { ActionsEnabled: true, AlarmActions: ['arn:topic'] };

test("finds a group's alarms on any page, and which of them notify someone", async () => {
  const first = {
    NextToken: 'more',
    MetricAlarms: [
      alarm('acts', ACTS),
      alarm('mute', { OKActions: ['arn:topic'] }),
      alarm('disabled', { ...ACTS, ActionsEnabled: false }),
      alarm('other group', metricOf('batch')),
      alarm('other namespace', { Namespace: 'AWS/EC2' }),
    ],
  };
  const second = {
    MetricAlarms: [
      { AlarmName: 'math', Metrics: [{}, { MetricStat: { Metric: metricOf('workers') } }] },
      alarm('child'),
    ],
    CompositeAlarms: [
      { AlarmName: 'inner', AlarmRule: 'ALARM(arn:child) OR ALARM("inner")' },
      { AlarmName: 'outer', AlarmRule: 'ALARM("inner") AND OK("mute")', ...ACTS },
    ],
  };
  await cloudWatch(({ NextToken }) => [200, NextToken ? second : first]);
  const found = (await describeAlarms('workers')).map(({ name, notifies }) => [name, notifies]);
  expect(Object.fromEntries(found)).toEqual({ acts: true, mute: false, disabled: false, math: false, child: true });
});

test('a refusal names the permission', async () => {
  await cloudWatch(() => [403, { __type: 'AccessDenied', message: 'No.' }]);
  const message = expect.stringContaining('cloudwatch:DescribeAlarms');
  await expect(describeAlarms('workers')).rejects.toMatchObject({ fault: 'denied', message });
});
