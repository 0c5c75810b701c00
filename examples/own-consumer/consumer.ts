// An existing sqs-consumer program, fenced. IDLEFENCE_TABLE names the table, and QUEUE_URL the queue.
import { once } from 'node:events';
import { setTimeout } from 'node:timers/promises';
import { createFence } from 'idlefence/worker';
import { Consumer } from 'sqs-consumer';

// sqs-consumer handles one message at a time, unless it is given a batch size.
const fence = await createFence({ slots: 1 });

const consumer = Consumer.create({
  queueUrl: process.env.QUEUE_URL ?? '',
  useQueueUrlAsEndpoint: false,
  visibilityTimeout: 60,
  heartbeatInterval: 20,
  // A refused hold throws, which leaves the message in the queue for another instance.
  handleMessage: (message) =>
    fence.hold(async () => {
      console.log(`working on ${message.Body}`);
      await setTimeout(Number(message.Body));
      return message;
    }),
});

// With no listener, one failed call to SQS would end the process, and the job with it.
consumer.on('error', (error) => console.error(error.message));

process.once('SIGTERM', () => void fence.close());

while (await fence.untilOpen()) {
  consumer.start();
  if (!fence.draining.aborted) await once(fence.draining, 'abort');
  consumer.stop();
}
