// The built reconciler and a real worker, against the emulators of SQS and DynamoDB and the model of Auto Scaling.
import { expect, onTestFinished, test } from 'vitest';
import { groupItemKey } from '../../lib/core/names.ts';
import { LOCAL_ACCOUNT, LOCAL_REGION } from '../../lib/local/environment.ts';
import { AutoScalingGroup } from '../../lib/sim/auto-scaling.ts';
import { virtualTime } from '../../lib/sim/virtual-time.ts';
import { serveModel, startAutoScaling } from '../support/auto-scaling-server.ts';
import { useCloud } from '../support/cloud.ts';
import { eventually, ROOT, startNode } from '../support/processes.ts';
import { GROUP } from '../support/records.ts';

const scene = useCloud();
const account = { partition: 'aws', region: LOCAL_REGION, accountId: LOCAL_ACCOUNT };

test('a tick wakes an empty group, a pass sizes it by the slots of a real worker, and a lost queue changes nothing', async () => {
  const [s, aws, time] = [await scene(), await startAutoScaling(), virtualTime()];
  onTestFinished(() => aws.stop());
  const group = new AutoScalingGroup(time, { name: GROUP, account, zones: ['us-east-1a'], maxSize: 2 });
  serveModel(aws, group);
  const { QueueUrl: tickQueueUrl } = await s.sqs.createQueue({ QueueName: 'ticks' });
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
    const { closed, out, err } = startNode(['--input-type=module', '--eval', script], env, onTestFinished);
    expect(await closed).toBe(0);
    return Object.assign({}, ...[...out, ...err].map((line) => JSON.parse(line)));
  }

  expect(await invoke({}, -600)).toMatchObject({ reason: 'empty', SlotsReady: 0, SlotsWanted: 0, ReconcilerFaults: 0 });
  const sent = s.proxies.sqs.seen.find(({ action }) => action === 'SendMessageBatch').input.Entries;
  expect(sent.map(({ DelaySeconds }) => DelaySeconds)).toEqual([10, 20, 30, 40, 50]);
  const tick = { Records: [{ body: sent[0].MessageBody }] };

  const Entries = Array.from({ length: 10 }, (_, index) => ({ Id: String(index), MessageBody: 'job' }));
  for (let left = 100; left > 0; left--) await s.sqs.sendMessageBatch({ QueueUrl: s.queueUrl, Entries });
  expect(await invoke(tick, -590)).toMatchObject({
    event: 'sized',
    reason: 'backlog',
    waiting: 1000,
    desiredCapacity: 1,
  });
  await time.advance(60_000);
  const [{ id }] = group.inService;
  const { env } = await s.instance(id);
  const worker = `import { runWorker } from ${JSON.stringify(`${ROOT}/dist/worker.mjs`)};
    await runWorker({ concurrency: 3, heartbeat: '200ms', handle: () => new Promise(() => {}) });`;
  startNode(['--input-type=module', '--eval', worker], env, onTestFinished);
  const jobs = async () => Object.values((await s.record(id))?.holds ?? {})[0]?.outlook.jobs;
  await eventually(async () => (await jobs()) === 3);

  expect(await invoke({}, 0)).toMatchObject({ SlotsReady: 3, SlotsWanted: 6, ReconcilerFaults: 0 });
  expect(await sizing()).toMatchObject({ desiredCapacity: 2, waiting: 997, running: 3, bootingSlots: 3 });

  const failed = await invoke(tick, 60, s.queueUrl.replace(/[^/]+$/, 'deleted'));
  expect(failed).toMatchObject({ step: 'scaling', message: expect.stringMatching(/deleted/), ReconcilerFaults: 1 });
  expect(aws.inputsOf('SetDesiredCapacity').map(({ DesiredCapacity }) => DesiredCapacity)).toEqual(['1', '2']);
});
