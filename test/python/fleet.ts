// Real Celery workers and agents on one or two instances, with a broker and a table of their own.
import { execFileSync } from 'node:child_process';
import { join } from 'node:path';
import { useInstance } from '../support/instance.ts';
import { CLI, eventually } from '../support/processes.ts';
import { PYTHON_SETTINGS, tool } from './python.ts';

/** Each gives Celery's settings, and a count of the tasks that are ready, with a worker, or dead-lettered. */
const BROKERS = {
  async SQS(s, moreQueues) {
    const { url } = s.proxies.sqs;
    await s.sqs.setQueueAttributes({ QueueUrl: s.queueUrl, Attributes: { VisibilityTimeout: '1800' } });
    // The emulator's own URLs have a host that does not resolve.
    const name = s.queueUrl.endsWith('.fifo') ? 'celery.fifo' : 'celery';
    const queues = { [name]: { url: url + new URL(s.queueUrl).pathname } };
    for (const other of moreQueues) queues[other] = { url: url + new URL(await s.createQueue()).pathname };
    const options = { predefined_queues: queues, wait_time_seconds: 1, polling_interval: 0.1 };
    const settings = { broker_url: url.replace('http://', 'sqs://local:local@'), broker_transport_options: options };
    return { settings: { ...settings, task_default_queue: name }, messages: s.messages };
  },

  async Redis(s) {
    const socket = join(s.DIR, 'redis.sock');
    const flags = ['--port', '0', '--unixsocket', socket, '--save', '', '--dir', s.DIR];
    await s.start(tool('redis', 'redis-server'), flags).printed(/ready to accept connections/i);
    const redis = (...words) =>
      execFileSync(tool('redis', 'redis-cli'), ['-s', socket, ...words], { encoding: 'utf8' });
    const messages = () => ({ visible: +redis('llen', 'celery'), hidden: +redis('hlen', 'unacked'), dead: 0 });
    return { settings: { broker_url: `redis+socket://${socket}` }, messages, redis };
  },
};

/** Call it at the top of a file. On SQS, a message that is received for a second time is dead-lettered. */
export function useCeleryFleet() {
  const setUp = useInstance();
  return async (context, brokerName, { settings = {}, moreQueues = [], celeryTool = 'celery', ...options } = {}) => {
    const s = await setUp(context, { maxReceives: 1, ...options });
    const broker = await BROKERS[brokerName](s, moreQueues);
    const base = { ...PYTHON_SETTINGS, CELERY_SETTINGS: JSON.stringify({ ...broker.settings, ...settings }) };
    const sender = s.start(tool('celery', 'python'), ['-m', 'tasks'], base);
    const workers = [];
    context.onTestFailed(() => console.error([sender, ...workers].flatMap(({ err }) => [...err, '']).join('\n')));

    function celery(more = {}, ...flags) {
      const quiet = ['--without-mingle', '--without-gossip', '--without-heartbeat'];
      const args = ['-A', 'tasks', 'worker', '--concurrency=2', '--loglevel=info', ...quiet, ...flags];
      const worker = s.start(tool(celeryTool, 'celery'), args, { ...base, ON: 'i-1', ...more });
      workers.push(worker);
      const count = (pattern) => worker.err.filter((line) => pattern.test(line)).length;
      return { ...worker, count, said: (pattern, times = 1) => eventually(() => count(pattern) >= times) };
    }
    const events = (event) =>
      s
        .lines('events')
        .flatMap((line) => JSON.parse(line))
        .filter((one) => one.event === event);
    return {
      ...s,
      ...broker,
      celery,
      command: (...words) => s.start(tool('celery', 'celery'), ['-A', 'tasks', ...words], base),
      events,
      /** Sorted, as `name@instance`. */
      seen: (event) =>
        events(event)
          .map(({ name, on }) => `${name}@${on}`)
          .sort(),
      happened: (event, times = 1) => eventually(() => events(event)[times - 1]),
      released: () => eventually(async () => (await s.holds()).length === 0),
      async untilQueueHas(visible, hidden = 0) {
        const wanted = JSON.stringify({ visible, hidden, dead: 0 });
        await eventually(async () => JSON.stringify(await broker.messages()) === wanted);
      },
      async send(task, name, sendOptions = {}) {
        sender.child.stdin.write(`${JSON.stringify([task, name, sendOptions])}\n`);
        await sender.printed(new RegExp(`^sent ${name}$`));
      },
      /** Has SQS show each delayed message at once. */
      skipDelays() {
        s.proxies.sqs.on.SendMessage = (forward, input) => forward(Object.assign(input, { DelaySeconds: undefined }));
      },
      /** Starts a second instance, and waits until it takes tasks. Gives the environment of its programs. */
      async second(id = 'i-2') {
        const { env } = await s.addInstance(id);
        const own = { ...env, IDLEFENCE_SOCKET: join(s.DIR, 'second.sock'), ON: id };
        s.node([CLI, 'agent'], own);
        await celery(own).said(/Taking tasks/);
        return own;
      },
    };
  };
}
