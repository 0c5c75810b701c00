import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, statSync, writeFileSync } from 'node:fs';
import { request } from 'node:http';
import { join } from 'node:path';
import { json } from 'node:stream/consumers';
import { quote } from 'shlex';
import { describe, expect, test } from 'vitest';
import { useInstance, WAIT } from '../support/instance.ts';
import { alive, CLI, eventually } from '../support/processes.ts';

const setUp = useInstance();

describe.concurrent('work from anywhere', () => {
  test('hold passes on signals and the status, outlasts the agent, and refuses on a claimed instance', async (context) => {
    const s = await setUp(context);
    const crashing = await s.agent();
    const held = s.hold(`trap 'exit 7' USR2; echo ready; ${WAIT}`, '--name', 'backup');
    await held.printed(/ready/);
    crashing.child.kill('SIGKILL');
    await crashing.exited;
    await s.agent();
    expect(await s.holds()).toMatchObject([{ client: 'backup', pid: held.child.pid }]);
    held.child.kill('SIGUSR2');
    expect([await held.closed, await s.holds()]).toEqual([7, []]);

    await s.claim();
    const refused = s.hold('echo ran');
    expect([await refused.closed, refused.out, refused.err]).toEqual([75, [], [expect.stringMatching('claimed')]]);
  });

  test('the hold of a killed client stays for as long as its command runs', async (context) => {
    const s = await setUp(context);
    await s.agent();
    const held = s.hold(`echo $$; ${WAIT}`);
    const pid = await held.printed(/\d/);
    held.child.kill('SIGKILL');
    const writes = s.proxies.dynamodb.count('PutItem');
    await eventually(() => s.proxies.dynamodb.count('PutItem') > writes + 2);
    expect([alive(pid), (await s.holds()).length]).toEqual([true, 1]);
    writeFileSync(join(s.DIR, 'go'), '');
    await eventually(async () => (await s.holds()).length === 0);
  });

  test('a service waits for the agent, is drained by a cordon, and starts again when that lapses', async (context) => {
    const s = await setUp(context);
    const service = s.hold(`trap 'echo drained; exit 0' TERM; echo started; ${WAIT}`, '--service');
    await eventually(() => service.err.some((line) => line.includes('No agent answers')));
    await s.agent();
    await service.printed(/started/);
    expect(await s.holds()).toMatchObject([{ service: true }]);
    await s.cordon(3000);
    await eventually(() => service.out.length === 3);
    const released = s.proxies.dynamodb.seen.filter(
      ({ input }) => input.Item?.cordon && !Object.keys(input.Item.holds.M).length,
    );
    expect([released.length > 0, (await s.holds()).length]).toEqual([true, 1]);
    service.child.kill();
    expect([await service.closed, service.out]).toEqual([0, ['started', 'drained', 'started', 'drained']]);
  });

  test('an agent on a terminating instance outlasts SIGTERM, for its clients and then its onTerminate', async (context) => {
    const s = await setUp(context);
    const agent = await s.agent('--on-terminate', 'touch "$DIR/copied"');
    const held = s.hold(`echo ready; ${WAIT}`);
    await held.printed(/ready/);
    s.instance.targetState = 'Terminated';
    agent.child.kill();
    await agent.logged('draining');
    const copied = () => existsSync(join(s.DIR, 'copied'));
    expect([copied(), (await s.holds()).length]).toEqual([false, 1]);
    writeFileSync(join(s.DIR, 'go'), '');
    expect([await held.closed, await agent.closed, copied(), await s.holds()]).toEqual([0, 0, true, []]);
  });

  test('a service that dies of a drain keeps its hold for what it left running', async (context) => {
    const s = await setUp(context);
    await s.agent();
    const service = s.hold(`(trap '' TERM; echo started; ${WAIT}) & wait`, '--service', '--json');
    await service.printed(/started/);
    await s.cordon(600_000);
    await service.logged('left-running');
    expect(await s.holds()).toMatchObject([{ pid: service.child.pid }]);
    writeFileSync(join(s.DIR, 'go'), '');
    await eventually(async () => (await s.holds()).length === 0);
  });

  test("a service is stopped by an operator's drain, and starts again when that is undone", async (context) => {
    const s = await setUp(context);
    await s.agent();
    const service = s.hold(`trap 'echo drained; exit 0' TERM; echo started; ${WAIT}`, '--service');
    await service.printed(/started/);
    await s.drain({ since: Date.now() });
    await eventually(async () => (await s.holds()).length === 0);
    await s.drain(undefined);
    await eventually(() => service.out.length === 3);
    expect(service.out).toEqual(['started', 'drained', 'started']);
  });

  test('wrong requests to the socket are refused', async (context) => {
    const s = await setUp(context);
    await s.agent();
    async function put(path, body) {
      const [response] = await once(
        request({ socketPath: s.socket, method: 'PUT', path, agent: false }).end(body),
        'response',
      );
      return `${response.statusCode} ${(await json(response)).error}`;
    }
    expect(await put('/holds/a', '{"pid":1}')).toMatch(/^400 pidNamespace/);
    expect(await put('/holds/a', '{')).toMatch(/^400 The body: Invalid JSON/);
    expect(await put('/holds/a', ' '.repeat(5000))).toMatch(/^400 .*4096 bytes/);
    expect(await put('/holds/a?command=0.1', '{"pid":1,"pidNamespace":"unknown"}')).toMatch(/^400 command/);
    expect(await put('/holds/a%20b', '{}')).toMatch(/^404 /);
  });

  test("the socket is its user's alone unless a group is named, and is never taken from another agent", async (context) => {
    const s = await setUp(context);
    const shared = join(s.DIR, 'shared.sock');
    const absent = s.node([CLI, 'hold', '--', 'true'], { IDLEFENCE_SOCKET: join(s.DIR, 'none.sock') });
    await Promise.all([s.agent(), s.agent('--socket', shared, '--socket-group', `${process.getgid()}`)]);
    expect([s.socket, shared].map((path) => statSync(path).mode & 0o777)).toEqual([0o600, 0o660]);
    const second = s.node([CLI, 'agent']);
    expect([await second.closed, second.err.at(-1)]).toEqual([2, expect.stringMatching('another agent is listening')]);
    expect([await absent.closed, absent.err]).toEqual([69, [expect.stringMatching('Start `idlefence agent`')]]);
  });

  test('createFence holds for sqs-consumer, stops it on a cordon, and starts it again', async (context) => {
    const s = await setUp(context);
    await s.send('2500');
    const consumer = s.node(['examples/own-consumer/consumer.ts'], { QUEUE_URL: s.queueUrl });
    await consumer.printed(/2500/);
    expect(
      s.proxies.dynamodb.seen.some(({ input }) => input.Item?.holds.M && Object.keys(input.Item.holds.M).length > 0),
    ).toBe(true);
    await s.cordon(4000);
    await consumer.logged('cordoned');
    await consumer.logged('cordon-lifted');
    await s.send('1');
    await consumer.printed(/on 1$/);
    await eventually(async () => (await s.messages()).hidden === 0);
  });

  test("createFence gives back its function's result or error, and calls nothing under a claim", async (context) => {
    const s = await setUp(context);
    const program = `import { once } from 'node:events'; import { createFence, HoldRefused } from 'idlefence/worker';
      const fence = await createFence();
      console.log(await fence.hold(() => 42), await fence.hold(() => JSON.parse('{')).catch((error) => error.name));
      await once(fence.draining, 'abort');
      await fence.hold(() => console.log('ran')).catch((error) => console.log(error instanceof HoldRefused, error.why));
      await fence.close();
      console.log(await fence.untilOpen());`;
    const user = s.node(['--input-type=module', '--eval', program]);
    await user.printed(/42/);
    await s.claim();
    expect([await user.closed, user.out]).toEqual([0, ['42 SyntaxError', 'true claimed', 'false']]);
  });

  test('createFence reports the slots that it is given, with the jobs that it has begun', async (context) => {
    const s = await setUp(context);
    const program = `import { createFence } from 'idlefence/worker';
      await createFence({ slots: 0 }).catch((error) => console.log(error.message));
      const fence = await createFence({ slots: 4 });
      await fence.hold(() => new Promise(() => setInterval(() => {}, 1000)));`;
    const user = s.node(['--input-type=module', '--eval', program]);
    const report = async () => Object.values((await s.record('i-1'))?.slots ?? {})[0];
    await eventually(async () => (await report())?.started.includes(1));
    expect([(await report()).count, user.out]).toEqual([
      4,
      ['The setting slots must be a whole number from 1 to 1000, but is "0".'],
    ]);
  });
});

describe.concurrent('a program under a hold', () => {
  const BYE = "onTerminate: () => console.log('bye')";
  const program = (text) => [process.execPath, '--input-type=module', '--eval', text];
  const WORKER = program(`import { runWorker } from 'idlefence/worker'; await runWorker({ handle() {}, ${BYE} });`);
  const FENCE = program(`import { once } from 'node:events'; import { createFence } from 'idlefence/worker';
    const fence = await createFence({ ${BYE} });
    console.log('ready');
    await once(process.stdin.resume(), 'end');
    await fence.close();`);

  /** What it starts does not outlive a test that fails. */
  function holding(s, flags, words) {
    const held = s.node([CLI, 'hold', ...flags, '--', 'sh', '-c', 'echo $$ >&2; exec "$@"', 'sh', ...words]);
    s.whenDone(() => void (alive(held.err[0]) && process.kill(Number(held.err[0]), 'SIGKILL')));
    return held;
  }
  async function someWrites(s) {
    const writes = s.proxies.dynamodb.count('PutItem');
    await eventually(() => s.proxies.dynamodb.count('PutItem') > writes + 12);
  }

  test("services run their onTerminate after other work, and wait neither for their own holds nor each other's", async (context) => {
    const s = await setUp(context);
    await s.agent('--on-terminate', 'touch "$DIR/copied"');
    const other = s.hold(`echo ready; ${WAIT}`);
    const services = [WORKER, ['env', '-u', 'IDLEFENCE_RUN_ID', ...WORKER]].map((words) =>
      holding(s, ['--service'], words),
    );
    await Promise.all([other.printed(/ready/), ...services.map((service) => service.logged('started'))]);
    s.instance.targetState = 'Terminated';
    await Promise.all(services.map((service) => service.logged('draining')));
    await someWrites(s);
    expect(services.map(({ out }) => out)).toEqual([[], []]);
    writeFileSync(join(s.DIR, 'go'), '');
    await eventually(() => existsSync(join(s.DIR, 'copied')));
    expect([services.map(({ out }) => out), await s.holds()]).toEqual([[['bye'], ['bye']], []]);
  });

  test('a command that is no descendant of its hold runs its onTerminate once it closes its fence', async (context) => {
    const s = await setUp(context);
    await s.agent();
    // As with `docker run`, only the environment and the streams lead back to the hold.
    const held = holding(s, [], ['sh', '-c', 'exec 3<&0; ("$@" <&3 &) | cat', 'sh', ...FENCE]);
    await held.printed(/ready/);
    s.instance.targetState = 'Terminated';
    await eventually(async () => (await s.record('i-1')).targetState === 'Terminated');
    await someWrites(s);
    expect(held.out).toEqual(['ready']);
    held.child.stdin.end();
    expect([await held.closed, held.out]).toEqual([0, ['ready', 'bye']]);
  });

  /** Runs a command in the foreground of a new terminal, on which this process's stdin is typed. */
  function onTerminal(s, words) {
    const command = `exec ${words.map(quote).join(' ')}`;
    const terminal = spawn('script', ['--quiet', '--flush', '--command', command, '/dev/null'], { env: s.env });
    s.whenDone(() => void terminal.kill('SIGKILL'));
    terminal.screen = '';
    terminal.stdout.on('data', (text) => (terminal.screen += text));
    return terminal;
  }
  const LISTENER =
    program(`for (const name of ['SIGINT', 'SIGQUIT', 'SIGUSR2']) process.on(name, () => console.log('got', name));
    console.log('hold', process.ppid, 'command', process.pid);
    setInterval(() => {}, 1000);`);

  test.for([
    ['on a terminal', 'exec "$@"', []],
    ['with its input redirected', 'exec "$@" </dev/null', []],
    ['in a session of its own', 'exec "$@"', ['setsid']],
  ])('a command %s gets each interrupt once, from kill or from the keyboard', async ([, script, prefix], context) => {
    const s = await setUp(context);
    await s.agent();
    const words = ['sh', '-c', script, 'sh', process.execPath, CLI, 'hold', '--', ...prefix, ...LISTENER];
    const terminal = onTerminal(s, words);
    const [, hold, command] = (await eventually(() => /hold (\d+) command (\d+)\s/.exec(terminal.screen))).map(Number);
    s.whenDone(() => void (alive(command) && process.kill(command, 'SIGKILL')));
    const heard = () => terminal.screen.match(/SIG\w+(?=\s)/g) ?? [];
    const steps = [
      () => process.kill(hold, 'SIGINT'),
      () => process.kill(hold, 'SIGQUIT'),
      () => terminal.stdin.write('\x03'),
      () => terminal.stdin.write('\x1c'),
    ];
    for (const [index, step] of steps.entries()) {
      step();
      await eventually(() => heard().length > index);
    }
    process.kill(hold, 'SIGUSR2');
    await eventually(() => heard().includes('SIGUSR2'));
    expect(heard()).toEqual(['SIGINT', 'SIGQUIT', 'SIGINT', 'SIGQUIT', 'SIGUSR2']);
  });

  test('a command can ask for a password on the terminal', async (context) => {
    const s = await setUp(context);
    await s.agent();
    const ask = 'echo "Password:"; read -r word </dev/tty; echo "got $word"';
    const terminal = onTerminal(s, [process.execPath, CLI, 'hold', '--', 'sh', '-c', ask]);
    await eventually(() => terminal.screen.includes('Password:'));
    terminal.stdin.write('secret\n');
    await once(terminal, 'close');
    expect(terminal.screen).toMatch('got secret');
  });

  test('with no terminal, a command gets a signal to the whole process group once', async (context) => {
    const s = await setUp(context);
    await s.agent();
    const held = holding(s, [], LISTENER);
    await held.printed(/command/);
    for (const name of ['SIGINT', 'SIGQUIT', 'SIGUSR2']) {
      process.kill(-held.child.pid, name);
      await held.printed(new RegExp(name));
    }
    expect(held.out.slice(1)).toEqual(['got SIGINT', 'got SIGQUIT', 'got SIGUSR2']);
  });

  test('work under createFence hears of close, whether it is running or about to', async (context) => {
    const s = await setUp(context);
    const [, ...args] = program(`import { createFence } from 'idlefence/worker';
      const fence = await createFence();
      const started = Promise.withResolvers();
      const work = ({ draining, onDrain }) =>
        new Promise((resolve) => started.resolve(onDrain(({ why }) => resolve(why + ' ' + draining.reason.why))));
      const running = fence.hold(work);
      await started.promise;
      console.log((await Promise.all([running, fence.hold(work), fence.close()])).join());`);
    const user = s.node(args);
    expect([await user.closed, user.out]).toEqual([0, ['shutdown shutdown,shutdown shutdown,']]);
  });
});
