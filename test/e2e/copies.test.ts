import { describe, expect, test } from 'vitest';
import { markerKey } from '../../lib/fence/job-marker.ts';
import { isFailing, toMember } from '../../lib/fleet/members.ts';
import { startMetadata } from '../../lib/local/servers/metadata-server.ts';
import { elasticMqUrl } from '../support/cloud.ts';
import { EMPTY, useInstance, WAIT } from '../support/instance.ts';
import { CLI, eventually } from '../support/processes.ts';

const onInstance = useInstance();
const CAPPED = { __type: 'InvalidParameterValue', message: 'Total VisibilityTimeout is beyond the limit' };
/** The first renewal comes after a third of it. A job that has not started by then loses a receive. */
const VISIBILITY_SECONDS = 9;
const NOTE_RUN = 'echo "$IDLEFENCE_JOB_ID $IDLEFENCE_JOB_ATTEMPT $IDLEFENCE_JOB_ATTRIBUTES" >> "$DIR/runs"';

/** The same job, as a command and as a handler. */
const STARTERS = {
  run: (s, script, env) => s.node([CLI, 'run', '--', 'sh', '-c', script], env),
  runWorker(s, script, env) {
    const program = `import { runWorker } from 'idlefence/worker';
      import { execFile } from 'node:child_process';
      import { promisify } from 'node:util';
      await runWorker({ handle: ({ id, attempt, attributes }, { signal }) => promisify(execFile)('sh', ['-c', process.argv[1]], {
        signal,
        env: { ...process.env, IDLEFENCE_JOB_ID: id, IDLEFENCE_JOB_ATTEMPT: attempt, IDLEFENCE_JOB_ATTRIBUTES: JSON.stringify(attributes) },
      }) });`;
    return s.node(['--input-type=module', '--eval', program, script], env);
  },
};

async function otherInstance(s) {
  const server = await startMetadata({ ...s.instance, id: 'i-2' });
  s.whenDone(() => server.stop());
  return s.environment(server.url);
}

/** Brings SQS's cap forward to the first renewal, and holds the workers' copies back until `deliver` is called. */
function withEarlyCap({ proxies, sqs }) {
  const held = [];
  proxies.sqs.on.ChangeMessageVisibility = (forward, { VisibilityTimeout }) =>
    VisibilityTimeout === VISIBILITY_SECONDS ? { status: 400, body: CAPPED } : forward();
  proxies.sqs.on.SendMessage = (_, input) => {
    held.push(input);
    return { status: 200, body: {} };
  };
  return async () => sqs.sendMessage({ ...(await eventually(() => held.shift())), DelaySeconds: 0 });
}

describe.concurrent.each(Object.entries(STARTERS))('%s', (_, start) => {
  const brief = { IDLEFENCE_VISIBILITY: `${VISIBILITY_SECONDS}s` };

  test('continues a job past the cap, and its continuation waits and is then deleted unrun', async (context) => {
    const s = await onInstance(context, { maxReceives: 1 });
    const deliver = withEarlyCap(s);
    // At the real cap a message stays hidden for minutes more. With seconds, a slow machine would see it dead-lettered.
    s.proxies.sqs.on.ReceiveMessage = (forward, input) => {
      input.VisibilityTimeout = 120;
      return forward();
    };
    const { MessageId } = await s.send('long');
    const worker = start(s, `${NOTE_RUN}; ${WAIT}`, { ...brief, IDLEFENCE_CONCURRENCY: '2' });
    await worker.logged('job-continued');
    await deliver();
    await eventually(() => s.proxies.sqs.count('SendMessage') === 2);
    s.go();
    const key = markerKey({ id: MessageId, body: 'long', attributes: {} });
    await eventually(async () => (await s.store.get([key]))[0].record.job.state === 'done');
    await deliver();
    await eventually(async () => JSON.stringify(await s.messages()) === JSON.stringify(EMPTY));
    expect(s.lines('runs')).toEqual([`${MessageId} 1 {}`]);
  });

  // With 10 attributes a copy's note travels in the trace header, which fauxqs drops.
  test.for(elasticMqUrl ? [0, 10] : [0])(
    "gives a killed worker's long job with %i attributes to another instance, as the same job",
    async (count, context) => {
      const s = await onInstance(context, { maxReceives: 2 });
      const deliver = withEarlyCap(s);
      const names = [...'abcdefghij'].slice(0, count);
      const MessageAttributes = Object.fromEntries(
        names.map((name) => [name, { DataType: 'String', StringValue: name }]),
      );
      const { MessageId } = await s.send('long', { MessageAttributes });
      const first = start(s, `${NOTE_RUN}; ${WAIT}`, brief);
      await first.logged('job-continued');
      first.child.kill('SIGKILL');
      const second = start(s, NOTE_RUN, await otherInstance(s));
      for (let looks = 0; looks < 3; looks++) await deliver();
      await second.logged('job-done');
      const runs = s.lines('runs').map((line) => line.split(' '));
      expect(
        runs.map(([id, attempt, attributes]) => [id, attempt, Object.keys(JSON.parse(attributes)).sort()]),
      ).toEqual([
        [MessageId, '1', names],
        [MessageId, '2', names],
      ]);
    },
  );

  test('dead-letters none of 30 messages with a program missing, while the healthy instance is busy', async (context) => {
    const s = await onInstance(context, { maxReceives: 1 });
    await s.send('first');
    start(s, `${NOTE_RUN}; ${WAIT}`, await otherInstance(s));
    await eventually(() => s.lines('runs').length === 1);
    const sent = await Promise.all(Array.from({ length: 30 }, (_, index) => s.send(`job ${index}`)));
    const broken = start(s, 'no-such-program', { IDLEFENCE_RETRY_DELAY: '2s', IDLEFENCE_CONCURRENCY: '30' });
    await broken.logged('job-failed', 31);
    const reading = { kind: 'found', record: await s.record('i-1') };
    expect(isFailing(toMember({}, { reading, at: Date.now() }))).toBe(true);
    s.go();
    await eventually(() => s.lines('runs').length === 31);
    const ids = s.lines('runs').map((line) => line.split(' ')[0]);
    expect(ids.slice(1).sort()).toEqual(sent.map(({ MessageId }) => MessageId).sort());
    expect((await s.messages()).dead).toBe(0);
  });
});
