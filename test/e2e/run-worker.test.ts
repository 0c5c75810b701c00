import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { build } from 'esbuild';
import { describe, expect, test } from 'vitest';
import { isHeld } from '../../lib/fence/record.ts';
import { useCloud } from '../support/cloud.ts';
import { alive, eventually, ROOT, scratchFolder, startNode } from '../support/processes.ts';
import { awsError } from '../support/proxy.ts';

const scene = useCloud();

const program = (options) => `
  import { spawn } from 'node:child_process';
  import { once } from 'node:events';
  import { existsSync } from 'node:fs';
  import { runWorker, SettingError } from 'idlefence/worker';
  const { DIR } = process.env;
  const stop = new AbortController();
  function block() {
    while (existsSync(DIR) && !existsSync(DIR + '/go')) Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 20);
  }
  runWorker({ signal: stop.signal, ${options} }).then(
    () => console.log('drained'),
    (error) => console.log(error instanceof SettingError, error.message),
  );`;

async function setUp({ onTestFinished: whenDone }, options) {
  const s = await scene({ whenDone, ...options });
  const DIR = scratchFolder(whenDone);
  const env = { ...(await s.instance('i-1')).env, DIR };
  return {
    ...s,
    DIR,
    node: (...args) => startNode(args, env, whenDone),
    start: (options) => startNode(['--input-type=module', '--eval', program(options)], env, whenDone),
    go: () => writeFileSync(join(DIR, 'go'), ''),
  };
}

describe.concurrent('runWorker', () => {
  test('retries a throw, deletes on return, and lets the process end once drained', async (context) => {
    const s = await setUp(context);
    await s.send('job');
    const worker = s.start(`retryDelay: '0s', handle({ body, attempt }) {
      if (attempt === 1) throw new RangeError('first try');
      console.log(body, attempt);
      stop.abort();
    }`);
    expect(await worker.closed).toBe(0);
    expect(await worker.logged('job-failed')).toMatchObject({
      message: 'first try',
      stack: expect.stringMatching('at handle'),
    });
    expect([worker.out, await s.messages()]).toEqual([['job 2', 'drained'], { visible: 0, hidden: 0, dead: 0 }]);
  });

  test('renews and heartbeats while a handler blocks the event loop', async (context) => {
    const s = await setUp(context);
    await s.send('job');
    const worker = s.start(`visibility: '6s', heartbeat: '200ms', handle() { console.log('blocking'); block(); }`);
    await worker.printed(/blocking/);
    const before = await s.record('i-1');
    const renewals = s.proxies.sqs.count('ChangeMessageVisibility');
    await eventually(() => s.proxies.sqs.count('ChangeMessageVisibility') >= renewals + 4);
    const after = await s.record('i-1');
    expect([isHeld(after), after.heartbeatAt > before.heartbeatAt]).toEqual([true, true]);
    expect((await s.sqs.receiveMessage({ QueueUrl: s.queueUrl })).Messages).toBeUndefined();
    s.go();
    await worker.logged('job-done');
  });

  test('starts no job that was waiting behind a blocked handler when SIGTERM came', async (context) => {
    const s = await setUp(context);
    await s.send('first');
    const worker = s.start('concurrency: 2, handle({ body }) { console.log(body); block(); }');
    await worker.printed(/first/);
    worker.child.kill();
    await s.send('second');
    await eventually(async () => (await s.messages()).hidden === 2);
    s.go();
    expect(await worker.closed).toBe(0);
    expect([worker.out, await s.messages()]).toEqual([['first', 'drained'], { visible: 1, hidden: 0, dead: 0 }]);
  });

  test('in a drain runs a last receive that it cannot hand back', async (context) => {
    const s = await setUp(context, { maxReceives: 1 });
    s.proxies.sqs.on.SendMessage = () => awsError('AccessDenied', 403);
    const worker = s.start(`pollWait: '10s', handle: ({ body }) => console.log(body)`);
    s.proxies.sqs.on.ReceiveMessage = async (forward) => {
      worker.child.kill();
      await worker.logged('draining');
      await s.send('job');
      return forward();
    };
    expect(await worker.closed).toBe(0);
    expect([worker.out, await s.messages()]).toEqual([['job', 'drained'], { visible: 0, hidden: 0, dead: 0 }]);
  });

  test('aborts the handler when its message is lost', async (context) => {
    const s = await setUp(context);
    await s.send('job');
    const worker = s.start(`visibility: '2s', async handle(job, { signal }) {
      console.log('running');
      await once(signal, 'abort');
      console.log(signal.reason.name, signal.reason.why);
    }`);
    await worker.printed(/running/);
    await s.sqs.purgeQueue({ QueueUrl: s.queueUrl });
    expect(await worker.printed(/Abort/)).toBe('JobAborted message-lost');
  });

  test.for([
    ['in a session of its own', '{ detached: true }'],
    ['with an environment of its own', '{ env: { DIR } }'],
  ])("after a crash keeps the hold while a handler's child runs %s", async ([, options], context) => {
    const s = await setUp(context);
    await s.send('job');
    const crashed = s.start(`visibility: '10m', handle() {
      console.log(spawn('sh', ['-c', 'while [ -d "$DIR" -a ! -e "$DIR/go" ]; do sleep 0.05; done'], ${options}).pid);
      process.kill(process.pid, 'SIGKILL');
    }`);
    const pid = await crashed.printed(/\d/);
    await crashed.exited;
    await s.start(`heartbeat: '100ms', handle() {}`).logged('started');
    expect([alive(pid), isHeld(await s.record('i-1'))]).toEqual([true, true]);
    s.go();
    await eventually(async () => !isHeld(await s.record('i-1')));
  });

  test.for([
    [`table: 'no-such-table', handle() {}`, /^true .*no-such-table.*IDLEFENCE_TABLE/],
    ['signal: stop, handle() {}', /^true .*signal must be an AbortSignal/],
    [`drainOn: 'SIGTERM', handle() {}`, /^true .*drainOn must be a list/],
    ['handler() {}', /^true .*handle must be a function/],
  ])('rejects %s', async ([options, message], context) => {
    const worker = (await setUp(context)).start(options);
    expect([await worker.closed, worker.out]).toEqual([0, [expect.stringMatching(message)]]);
  });

  test("works from a user's own bundle", async (context) => {
    const s = await setUp(context);
    const outfile = join(s.DIR, 'app.cjs');
    const stdin = { contents: program('handle({ body }) { console.log(body); stop.abort(); }'), resolveDir: ROOT };
    await build({ stdin, outfile, bundle: true, minify: true, platform: 'node', tsconfigRaw: {} });
    await s.send('job');
    const worker = s.node(outfile);
    expect([await worker.closed, worker.out]).toEqual([0, ['job', 'drained']]);
  });
});
