// Real workers and the built Lambda race for the same record, and a proxy decides whose request lands first.
import { createServer } from 'node:http';
import { describe, expect, test } from 'vitest';
import { isHeld } from '../../lib/fence/record.ts';
import { seal, withClaim } from '../../lib/fence/transitions.ts';
import { listen } from '../../lib/local/servers/emulators.ts';
import { useCloud } from '../support/cloud.ts';
import { CLI, eventually, startLambda, startNode, untilSound } from '../support/processes.ts';
import { reset } from '../support/proxy.ts';
import { eventOf, many } from '../support/records.ts';

const scene = useCloud();
const holds = ({ Item }) => Object.keys(Item.holds.M).length > 0;
/** Prints its body, and runs for as many seconds. It ends with its worker. */
const JOB = 'read seconds name; echo "$name"; timeout "$seconds" tail --pid=$PPID -s 0.1 -f /dev/null; true';

async function setUp({ onTestFinished: whenDone }, options) {
  const s = await scene({ whenDone, ...options });
  async function startWorker(id, flags = [], env = {}) {
    const instance = await s.instance(id);
    const worker = startNode([CLI, 'run', ...flags, '--', 'sh', '-c', JOB], { ...instance.env, ...env }, whenDone);
    await worker.logged('started');
    return Object.assign(worker, { id });
  }
  const claim = (id, leaseMs) =>
    eventually(async () => {
      const record = await s.record(id);
      const claimed = withClaim(record, { id: 'c', cause: 'SCALE_IN', leaseMs }, Date.now());
      return s.store.swap(seal(claimed, 'claimed', Date.now()), record.revision);
    });
  return { ...s, startWorker, claim, invoke: startLambda(s.environment(), whenDone) };
}

describe.concurrent('a race', () => {
  test('that the hold wins keeps the instance, though the policy had read it as idle', async (context) => {
    const s = await setUp(context);
    const worker = await s.startWorker('i-1');
    const claim = Promise.withResolvers();
    let sent;
    s.proxies.dynamodb.on.PutItem = async (forward, { Item }) => {
      if (!Item.claim) return forward();
      sent ??= s.send('100 job');
      await worker.printed(/job/);
      const reply = await forward();
      claim.resolve(reply.body.__type);
      return reply;
    };
    await eventually(async () => {
      expect((await s.invoke(eventOf([worker], 1))).answer.InstanceIDs).toEqual([]);
      return sent !== undefined;
    });
    expect(await claim.promise).toMatch('ConditionalCheckFailed');
    expect((await untilSound(s.invoke, eventOf([worker], 1))).log.kept.cordoned.instances).toEqual(['i-1']);
  });

  test('that the claim wins starts no job, and another instance runs it despite a redrive count of 1', async (context) => {
    const s = await setUp(context, { maxReceives: 1 });
    const loser = await s.startWorker('i-1');
    let answered;
    s.proxies.dynamodb.on.PutItem = async (forward, input) => {
      if (!holds(input)) return forward();
      answered ??= untilSound(s.invoke, eventOf([loser], 1));
      await answered;
      return forward();
    };
    await s.send('0.01 job');
    await loser.logged('handing-back');
    expect((await answered).answer.InstanceIDs).toEqual(['i-1']);
    await (await s.startWorker('i-2')).logged('job-done');
    await eventually(async () => (await s.messages()).hidden === 0);
    expect([loser.out, await s.messages()]).toEqual([[], { visible: 0, hidden: 0, dead: 0 }]);
  });

  // The polls stay open only on ElasticMQ. On fauxqs the message ends them all, and a bounce depends on timing.
  test('that three claims win does not bounce a message among the polls that are still open', async (context) => {
    const s = await setUp(context, { maxReceives: 10 });
    const claimed = await Promise.all(many(3, 'a').map(({ id }) => s.startWorker(id, ['--poll-wait', '4s'])));
    const allClaimed = Promise.withResolvers();
    let polls = 0;
    s.proxies.sqs.on.ReceiveMessage = (forward) => {
      polls += 1;
      return allClaimed.promise.then(forward);
    };
    await eventually(() => polls >= 3);
    await Promise.all(claimed.map(({ id }) => s.claim(id, 600_000)));
    allClaimed.resolve();
    await s.send('0.01 job');
    const handedBack = () => claimed.flatMap((worker) => worker.logs()).filter(({ event }) => event === 'handing-back');
    await eventually(() => handedBack().length > 0);
    await (await s.startWorker('i-free')).logged('job-done');
    expect([handedBack().map(({ attempt }) => attempt), claimed.flatMap(({ out }) => out)]).toEqual([[1], []]);
  });

  test('between a stream of jobs and a stream of calls never starts a job on an answered instance', async (context) => {
    const s = await setUp(context, { maxReceives: 2 });
    const fleet = await Promise.all(many(4, 'a').map(({ id }) => s.startWorker(id)));
    const answered = new Map();
    let sent = 0;
    await eventually(async () => {
      const candidates = fleet.slice(1).filter(({ id }) => !answered.has(id));
      const sending = sent < 40 && s.send(`0.01 job-${sent++}`);
      const [{ answer }] = await Promise.all([s.invoke(eventOf(candidates, 1)), sending]);
      for (const id of answer.InstanceIDs) answered.set(id, Date.now());
      return answered.size === 3;
    });
    await eventually(async () => Object.values(await s.messages()).every((count) => count === 0));
    expect(new Set(fleet.flatMap(({ out }) => out)).size).toBe(sent);
    for (const worker of fleet.slice(1)) {
      const ends = worker.logs().filter(({ event }) => event === 'job-done');
      expect(ends.filter(({ time }) => Date.parse(time) > answered.get(worker.id))).toEqual([]);
      expect(ends).toHaveLength(worker.out.length);
    }
  });
});

test('a worker outlasts outages of DynamoDB, SQS and metadata, and then lets a claim lapse', async (context) => {
  const s = await setUp(context);
  const { env } = await s.instance('i-1');
  let metadataUp = true;
  const metadata = await listen(
    createServer(async ({ method, url, headers }, response) => {
      if (!metadataUp) return response.writeHead(403).end();
      const own = Object.fromEntries(Object.entries(headers).filter(([name]) => name.startsWith('x-aws')));
      const reply = await fetch(env.AWS_EC2_METADATA_SERVICE_ENDPOINT + url, { method, headers: own });
      response.writeHead(reply.status).end(await reply.text());
    }),
  );
  s.whenDone(() => metadata.stop());
  const worker = await s.startWorker('i-1', ['--heartbeat', '200ms'], {
    AWS_EC2_METADATA_SERVICE_ENDPOINT: metadata.url,
  });
  const failing = (service) => eventually(() => worker.logs().some((entry) => entry.service === service));

  s.proxies.sqs.on.all = s.proxies.dynamodb.on.all = reset;
  metadataUp = false;
  await failing('DynamoDB');
  await s.claim('i-1', 100);
  s.proxies.dynamodb.on = {};
  await failing('instance metadata');
  expect((await s.record('i-1')).claim.id).toBe('c');
  metadataUp = true;
  await Promise.all([worker.logged('claim-lapsed'), failing('SQS')]);
  await s.send('0.01 job');
  s.proxies.sqs.on = {};
  await worker.logged('job-done');
  await eventually(async () => !isHeld(await s.record('i-1')));
  expect(worker.out).toEqual(['job']);
});
