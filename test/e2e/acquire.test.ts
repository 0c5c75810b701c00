import { describe, expect, test } from 'vitest';
import { useInstance, WAIT } from '../support/instance.ts';
import { alive, CLI, eventually } from '../support/processes.ts';

const setUp = useInstance();

/** Resolves with the command's exit status and all that it printed. */
async function call(s, ...words) {
  const command = s.node([CLI, ...words.map(String)]);
  return [await command.closed, [...command.out, ...command.err].join('\n')];
}
const startJob = (s) => s.shell(WAIT).child;
const OK = [0, ''];

describe.concurrent('holds from hooks', () => {
  test("a hold outlasts acquire, is one process's, and ends at the release; both can be repeated", async (context) => {
    const s = await setUp(context);
    await s.agent();
    const { pid } = startJob(s);
    for (const _ of [1, 2]) expect(await call(s, 'acquire', 'build-1', '--pid', pid)).toEqual(OK);
    expect(await call(s, 'acquire', 'build-1', '--pid', startJob(s).pid)).toEqual([
      77,
      'idlefence: The hold build-1 belongs to another process.',
    ]);
    await s.heartbeats(2);
    expect(await s.holds()).toMatchObject([{ pid, client: 'build-1', outlook: { jobs: 1 } }]);
    for (const _ of [1, 2]) expect([await call(s, 'release', 'build-1'), await s.holds()]).toEqual([OK, []]);
  });

  test('a hold outlasts the agent, and the next agent ends it once its process has gone', async (context) => {
    const s = await setUp(context);
    const crashing = await s.agent();
    const job = startJob(s);
    await call(s, 'acquire', 'build-1', '--pid', job.pid);
    crashing.child.kill('SIGKILL');
    await crashing.exited;
    const absent = await Promise.all([call(s, 'release', 'build-1'), call(s, 'acquire', 'next', '--pid', job.pid)]);
    expect(absent).toEqual(Array(2).fill([69, expect.stringContaining('No agent answers')]));
    await s.agent();
    await s.heartbeats(2);
    expect(await s.holds()).toHaveLength(1);
    s.go();
    await eventually(async () => (await s.holds()).length === 0);
  });

  test('the id of a job that was killed can be used again before the next heartbeat', async (context) => {
    const s = await setUp(context);
    await s.agent('--heartbeat', '1m');
    const [killed, next] = [s.start('sleep', ['600']), startJob(s)];
    await call(s, 'acquire', 'build', '--pid', killed.child.pid);
    killed.child.kill('SIGKILL');
    await killed.exited;
    expect(await call(s, 'acquire', 'build', '--pid', next.pid)).toEqual(OK);
    expect(await s.holds()).toMatchObject([{ pid: next.pid }]);
  });

  test('a cordon refuses only work that has not been accepted, and a claim refuses all', async (context) => {
    const s = await setUp(context);
    await s.agent();
    const acquire = (...flags) => call(s, 'acquire', 'a', '--pid', process.pid, ...flags);
    await s.cordon(600_000);
    const [status, json] = await acquire('--json');
    expect([status, JSON.parse(json)]).toMatchObject([75, { id: 'a', ok: false, state: 'cordoned' }]);
    expect(await acquire('--despite-cordon')).toEqual(OK);
    await call(s, 'release', 'a');
    await s.claim();
    expect([await acquire('--despite-cordon'), await s.holds()]).toEqual([
      [75, expect.stringContaining('claimed')],
      [],
    ]);
  });

  test('a wrong id or pid is named, with no agent', async (context) => {
    const s = await setUp(context);
    const wrong = [
      [['acquire', 'a'], '--pid'],
      [['acquire', 'a', '--pid', ''], '--pid must be'],
      [['acquire', 'a', '--pid', '99999999'], 'no process 99999999'],
      [['acquire', 'a/report', '--pid', process.pid], '"a/report" must have'],
      [['release', '..'], '".." must have'],
    ];
    for (const [words, text] of wrong) expect(await call(s, ...words)).toEqual([2, expect.stringContaining(text)]);
  });

  test("at a cordon, a runner's jobs keep their daemons until it has exited", async (context) => {
    const s = await setUp(context);
    await s.agent();
    const daemon = s.write('daemon', `trap exit TERM; echo $$; while [ -d "$DIR" ]; do sleep 0.05; done`);
    const runner = s.hold(`(sh ${daemon} &); trap 'echo finishing' TERM; echo ready; ${WAIT}`, '--runner');
    const [pid] = await Promise.all([runner.printed(/^\d+$/), runner.printed(/ready/)]);
    expect(await s.holds()).toMatchObject([{ runner: true }]);
    await s.cordon(600_000);
    await runner.printed(/finishing/);
    await s.heartbeats(2);
    expect(alive(pid)).toBe(true);
    s.go();
    await eventually(async () => (await s.holds()).length === 0);
    expect(alive(pid)).toBe(false);
  });
});
