// The built reconciler with `scaling`, on a scene of useCloud and the model of Auto Scaling.
import { expect } from 'vitest';
import { groupItemKey } from '../../lib/core/names.ts';
import { LOCAL_ACCOUNT, LOCAL_REGION } from '../../lib/local/environment.ts';
import { AutoScalingGroup } from '../../lib/sim/auto-scaling.ts';
import { virtualTime } from '../../lib/sim/virtual-time.ts';
import { serveModel, startAutoScaling } from './auto-scaling-server.ts';
import { ROOT, startNode } from './processes.ts';
import { GROUP } from './records.ts';

const account = { partition: 'aws', region: LOCAL_REGION, accountId: LOCAL_ACCOUNT };

export async function startScaler(s, { maxSize }) {
  const [aws, time] = [await startAutoScaling(), virtualTime()];
  s.whenDone(() => aws.stop());
  const group = new AutoScalingGroup(time, { name: GROUP, account, zones: ['us-east-1a'], maxSize });
  serveModel(aws, group);
  const { QueueUrl: tickQueueUrl } = await s.sqs.createQueue({ QueueName: `ticks-${s.table}` });
  const sizing = async () => (await s.store.get([groupItemKey(account, GROUP)]))[0].record.ledger.sizing;

  /** The function's clock is set ahead, so that the test need not wait for the next tick or pass. */
  async function invoke(event, aheadSeconds, queueUrl = s.queueUrl) {
    const script = `const now = Date.now; Date.now = () => now() + ${aheadSeconds * 1000};
      const { handler } = await import(${JSON.stringify(`${ROOT}/dist/lambda/reconciler/index.mjs`)});
      await handler(${JSON.stringify(event)});`;
    const env = {
      ...s.environment(),
      AWS_ENDPOINT_URL_AUTO_SCALING: aws.url,
      AWS_ENDPOINT_URL_EC2: aws.url,
      IDLEFENCE_GROUP: GROUP,
      IDLEFENCE_TARGET_WAIT: '1s',
      IDLEFENCE_QUEUE_URLS: queueUrl,
      IDLEFENCE_TICK_QUEUE_URL: tickQueueUrl,
    };
    const { closed, out, err } = startNode(['--input-type=module', '--eval', script], env, s.whenDone);
    expect(await closed).toBe(0);
    return Object.assign({}, ...[...out, ...err].map((line) => JSON.parse(line)));
  }
  return { aws, time, group, sizing, invoke };
}
