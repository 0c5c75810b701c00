import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { isHeld } from '../../lib/fence/record.ts';
import { signal } from '../../lib/host/process/proc.ts';
import { useCloud } from '../support/cloud.ts';
import { EMPTY, WAIT } from '../support/instance.ts';
import { alive, CLI, eventually, scratchFolder, startNode } from '../support/processes.ts';
import { awsError } from '../support/proxy.ts';

const scene = useCloud();

async function setUp({ onTestFinished: whenDone }, options) {
  const s = await scene({ whenDone, ...options });
  const instance = await s.instance('i-1');
  const DIR = scratchFolder(whenDone);
  const cli = (args, env) => startNode([CLI, ...args], { ...instance.env, DIR, ...env }, whenDone);
  return {
    ...s,
    DIR,
    cli,
    run: (script, ...flags) => cli(['run', ...flags, '--', 'sh', '-c', script]),
    go: () => writeFileSync(join(DIR, 'go'), ''),
    held: async () => isHeld(await s.record('i-1')),
  };
}

describe.concurrent('idlefence run', () => {
  test('gives a command its job as text, deletes on exit 0, and retries on any other', async (context) => {
    const s = await setUp(context);
    const body = `$(touch ${s.DIR}/ran); "é" ${'x'.repeat(200_000)}`;
    const MessageAttributes = { note: { DataType: 'String', StringValue: '`id`' } };
    const { MessageId } = await s.send(body, { MessageAttributes });
    const script = `const { env } = process, body = require('fs').readFileSync(0, 'utf8');
      console.log(JSON.stringify([body, process.argv[1], env.IDLEFENCE_JOB_ID, env.IDLEFENCE_JOB_ATTRIBUTES]));
      process.exitCode = env.IDLEFENCE_JOB_ATTEMPT === '1' ? 3 : 0`;
    const worker = s.cli(['run', '--retry-delay', '1s', '--', process.execPath, '-e', script, '$HOME; *']);
    expect((await worker.logged('job-failed')).message).toMatch('status 3');
    await worker.logged('job-done');
    worker.child.kill();
    expect(await worker.closed).toBe(0);
    expect(worker.out.map((line) => JSON.parse(line))).toEqual(
      Array(2).fill([body, '$HOME; *', MessageId, '{"note":"`id`"}']),
    );
    expect([await s.messages(), existsSync(join(s.DIR, 'ran'))]).toEqual([EMPTY, false]);
    expect(await s.record('i-1')).toMatchObject({ group: 'workers', zone: 'us-east-1a', launchedAt: 1e12, holds: {} });
  });

  test('lets nothing outlive a job: a background child, one deaf to SIGTERM, or a daemon', async (context) => {
    const s = await setUp(context);
    await s.send('x'.repeat(200_000));
    const linger = `sh -c 'trap "" TERM; echo $$; touch "$DIR/$0"; exec sleep 120'`;
    const script = `${linger} a & env -i DIR="$DIR" ${linger} b & setsid ${linger} c &
      until [ -e "$DIR/a" -a -e "$DIR/b" -a -e "$DIR/c" ]; do sleep 0.02; done`;
    const worker = s.run(script, '--stop-grace', '200ms');
    await worker.logged('job-done');
    await eventually(() => worker.out.length === 3);
    expect(worker.out.filter(alive)).toEqual([]);
  });

  test('stops a job at its timeout, cleans up after that run alone, and keeps the message', async (context) => {
    const s = await setUp(context);
    await s.send('job');
    const script = `trap 'exit 0' TERM; echo $IDLEFENCE_RUN_ID; ${WAIT}`;
    const worker = s.run(
      script,
      '--job-timeout',
      '3s',
      '--retry-delay',
      '1h',
      '--cleanup',
      'echo $IDLEFENCE_RUN_PREFIX',
    );
    expect(await worker.logged('job-aborted')).toMatchObject({ why: 'timeout' });
    await eventually(async () => !(await s.held()));
    expect(worker.out).toEqual(Array(2).fill(expect.stringMatching(/^idlefence-\w+-\w+$/)));
    expect([worker.out[1], await s.messages()]).toEqual([worker.out[0], { ...EMPTY, hidden: 1 }]);
  });

  test('drains on SIGTERM, however often it comes', async (context) => {
    const s = await setUp(context);
    await s.send('first');
    const worker = s.run(`cat; echo; ${WAIT}`, '--concurrency', '2');
    await worker.printed(/first/);
    worker.child.kill();
    await worker.logged('draining');
    await s.send('second');
    worker.child.kill();
    await eventually(async () => (await s.messages()).visible === 1);
    expect(await s.held()).toBe(true);
    s.go();
    expect(await worker.closed).toBe(0);
    expect([worker.out, await s.messages(), await s.held()]).toEqual([['first'], { ...EMPTY, visible: 1 }, false]);
  });

  test('stops its jobs and returns their messages on a second Ctrl-C', async (context) => {
    const s = await setUp(context);
    await s.send('job');
    const worker = s.run(`echo $$; ${WAIT}`);
    const pid = await worker.printed(/\d/);
    await eventually(() => !worker.child.kill('SIGINT') || worker.logs().some(({ event }) => event === 'job-aborted'));
    await worker.exited;
    expect([alive(pid), await s.messages(), await s.held()]).toEqual([false, { ...EMPTY, visible: 1 }, false]);
  });

  test.for([
    ['its process group', `exec env -i DIR="$DIR" sh -c 'echo $$; ${WAIT}'`, (hold) => hold.processGroups.length > 0],
    ['the mark in its environment', `setsid sh -c 'echo $$; ${WAIT}' & echo leader $$; wait`, () => true],
  ])('after a crash keeps the hold while a job lives, found by %s', async ([, script, ready], context) => {
    const s = await setUp(context);
    await s.send('job');
    const crashed = s.run(script, '--visibility', '10m');
    const pid = await crashed.printed(/^\d/);
    await eventually(async () => ready(Object.values((await s.record('i-1')).holds)[0]));
    crashed.child.kill('SIGKILL');
    if (script.includes('leader')) signal(-Number((await crashed.printed(/leader/)).split(' ')[1]), 'SIGKILL');
    await crashed.exited;

    await s.run('true', '--heartbeat', '100ms').logged('started');
    const writes = s.proxies.dynamodb.count('PutItem');
    await eventually(() => s.proxies.dynamodb.count('PutItem') > writes + 3);
    expect([alive(pid), await s.held()]).toEqual([true, true]);
    s.go();
    await eventually(async () => !(await s.held()));
    expect(alive(pid)).toBe(false);
  });

  test('after a crash clears the hold only when the clean-up succeeds', async (context) => {
    const s = await setUp(context);
    await s.send('job');
    const cleanup = ['--cleanup', 'test -e "$DIR/go" && echo $IDLEFENCE_RUN_PREFIX > "$DIR/cleaned"'];
    const crashed = s.run('echo $IDLEFENCE_RUN_ID; kill -9 $PPID', '--visibility', '10m', ...cleanup);
    await crashed.closed;
    await s.run('true', '--heartbeat', '100ms', ...cleanup).logged('cleanup-failed');
    expect(await s.held()).toBe(true);
    s.go();
    await eventually(async () => !(await s.held()));
    expect(crashed.out[0]).toMatch(new RegExp(`^${readFileSync(join(s.DIR, 'cleaned'), 'utf8').trim()}-\\w+$`));
  });

  test.for([
    [['--table', 'no-such-table'], /no-such-table.*--table/],
    [['--queue-url', 'http://127.0.0.1/000000000000/none'], /none.*--queue-url/],
    [['--group', 'other'], /--group.*"other".*"workers"/],
    [['--job-timeout', '90'], /--job-timeout.*unit/],
    [['--cleanup', 'echo "'], /--cleanup.*not a shell command/],
    [['--concurency', '2'], /--concurency/],
    [['--', 'no-such-command \u001b[2J'], /"no-such-command \\u001b\[2J" was not found/],
  ])('stops at start-up on %j', async ([flags, message], context) => {
    const s = await setUp(context);
    await s.send('job');
    const worker = s.run('true', ...flags);
    expect(await worker.closed).toBe(2);
    expect(worker.err.join('\n')).toMatch(message);
    expect(worker.err.join('\n')).not.toMatch(/\n\s+at /);
    expect(await s.messages()).toEqual({ ...EMPTY, visible: 1 });
  });

  test('stops, and dead-letters nothing, when its command cannot be started', async (context) => {
    const s = await setUp(context, { maxReceives: 1 });
    writeFileSync(join(s.DIR, 'job.sh'), '#!/bin/sh\r\ntrue\r\n', { mode: 0o755 });
    for (const body of ['a', 'b', 'c']) await s.send(body);
    const worker = s.cli(['run', '--', join(s.DIR, 'job.sh')]);
    expect([await worker.closed, worker.err.at(-1)]).toEqual([2, expect.stringMatching(/cannot be started.*CRLF/)]);
    const { Messages } = await s.sqs.receiveMessage({ QueueUrl: s.queueUrl, MaxNumberOfMessages: 10 });
    expect([Messages.length, (await s.messages()).dead, await s.held()]).toEqual([3, 0, false]);
  });

  test('can be stopped while its clean-up fails, and leaves the hold', async (context) => {
    const s = await setUp(context);
    await s.send('job');
    const worker = s.run('exit 137', '--cleanup', 'false');
    await worker.logged('cleanup-failed');
    await eventually(() => !worker.child.kill('SIGINT'));
    expect([(await worker.logged('hold-left')).level, await s.held()]).toEqual(['error', true]);
  });

  test('stops at start-up if it may not delete, or does not know its group', async (context) => {
    const s = await setUp(context);
    s.proxies.sqs.on.DeleteMessageBatch = () => awsError('AccessDenied', 403);
    const denied = s.run('true');
    const untagged = s.cli(['run', '--', 'true'], (await s.instance('i-2', { group: undefined })).env);
    expect([await denied.closed, await untagged.closed]).toEqual([2, 2]);
    expect([denied.err[0], untagged.err[0]]).toEqual([
      expect.stringMatching(/sqs:DeleteMessage.*AccessDenied/),
      expect.stringMatching(/IDLEFENCE_GROUP\) is missing/),
    ]);
  });
});

test('create-table is safe to repeat, turns expiry on, and refuses a table of other keys', async (context) => {
  const s = await setUp(context);
  async function create(table) {
    const command = s.cli(['create-table', '--json', '--table', table]);
    return [await command.closed, ...command.out.map((line) => JSON.parse(line)), ...command.err];
  }
  const table = `${s.table}-2`;
  expect(await create(table)).toEqual([0, { table, created: true, ttl: 'unsupported' }]);
  s.proxies.dynamodb.on.UpdateTimeToLive = () => ({ status: 200, body: {} });
  expect(await create(table)).toEqual([0, { table, created: false, ttl: 'enabled' }]);
  expect(s.proxies.dynamodb.seen.at(-1).input.TimeToLiveSpecification).toEqual({
    AttributeName: 'expiresAt',
    Enabled: true,
  });
  s.proxies.dynamodb.on.DescribeTable = () => ({
    status: 200,
    body: { Table: { TableStatus: 'ACTIVE', KeySchema: [{ AttributeName: 'id' }] } },
  });
  expect(await create(table)).toEqual([2, expect.stringMatching('other keys')]);
});
