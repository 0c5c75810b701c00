// The built reconciler and a real worker, against the emulators of SQS and DynamoDB and the model of Auto Scaling.
import { expect, onTestFinished, test } from 'vitest';
import { useCloud } from '../support/cloud.ts';
import { eventually, ROOT, startNode } from '../support/processes.ts';
import { startScaler } from '../support/scaled-cloud.ts';

const scene = useCloud();

test('a tick wakes an empty group, a pass sizes it by the slots of a real worker, and a lost queue changes nothing', async () => {
  const s = await scene();
  const { aws, time, group, sizing, invoke } = await startScaler(s, { maxSize: 2 });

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
