import { describe, expect, test } from 'vitest';
import { useInstance } from '../support/instance.ts';
import { eventually } from '../support/processes.ts';
import { PYTHON_SETTINGS } from './python.ts';

const setUp = useInstance();

/** `-S` hides every installed package, which leaves the standard library. */
const python = (s, program) => s.start('python3', ['-S', '-c', `from idlefence import *\n${program}`], PYTHON_SETTINGS);
const TRY_HOLD = `
try:
    with hold():
        print("started")
except HoldRefused as refusal:
    print(refusal.why, refusal)`;

describe.concurrent('the Python client', () => {
  test('holds, hears of a cordon, and releases even when the work raises', async (context) => {
    const s = await setUp(context);
    await s.agent();
    const client = python(
      s,
      `
with hold("é" * 79 + "🎬"):
    print(drain_notice(), wait_for_drain(0.01))
    print(wait_for_drain().why, drain_notice().why)
    raise SystemExit(3)`,
    );
    await client.printed(/None None/);
    expect(await s.holds()).toMatchObject([{ client: 'é'.repeat(79), pid: client.child.pid }]);
    await s.cordon(600_000);
    expect([await client.closed, client.out[1], await s.holds()]).toEqual([3, 'cordoned cordoned', []]);
  });

  test('reports its slots and the jobs that it begins, across a restart of the agent', async (context) => {
    const s = await setUp(context);
    const first = await s.agent();
    const client = python(s, 'with slots(3):\n    with hold(): print("held")\n    input()\nslots(0).__enter__()');
    const reports = async () => Object.values((await s.record('i-1')).slots ?? {});
    const counts = async () => String((await reports()).map(({ count }) => count));
    await eventually(async () => (await reports())[0]?.started.includes(1));
    expect(await counts()).toBe('3');
    first.child.kill();
    await first.closed;
    expect(await counts()).toBe('0');
    await s.agent();
    await eventually(async () => (await counts()).includes('3'));
    client.child.stdin.end('\n');
    await client.closed;
    await eventually(async () => !(await counts()).includes('3'));
    expect(client.err.at(-1)).toBe('ValueError: count must be a whole number from 1 to 1000, but is 0.');
  });

  test('is refused on a cordoned instance, unless the work was accepted, and can wait for it to open', async (context) => {
    const s = await setUp(context);
    await s.agent();
    await s.drain({ since: Date.now() });
    const client = python(
      s,
      `${TRY_HOLD}
with hold(despite_cordon=True):
    print("accepted", wait_until_open(0.1))
wait_until_open()${TRY_HOLD}`,
    );
    await client.printed(/accepted/);
    await s.drain(undefined);
    await client.closed;
    expect(client.out).toEqual(['cordoned The instance takes no new work: cordoned.', 'accepted False', 'started']);
  });

  test('says where it looked for an agent that is not there', async (context) => {
    const s = await setUp(context);
    const client = python(s, TRY_HOLD);
    await client.closed;
    expect(client.out).toEqual([expect.stringContaining(`unavailable No agent answers at ${s.socket}`)]);
  });

  test('reports, and a restarted agent keeps the estimate and takes the release', async (context) => {
    const s = await setUp(context);
    const agent = await s.agent();
    const client = python(
      s,
      `
from datetime import timedelta
with hold() as held:
    for wrong in (50, float("nan"), object()):
        held.report(wrong)
    held.report(remaining=timedelta(hours=2), labels={"scene": "forest"})
    input()
print("released")
input()`,
    );
    const timings = async () => (await s.holds())[0]?.outlook;
    await eventually(async () => (await timings())?.endsAt);
    const before = await timings();
    expect(before.endsAt).toBeGreaterThanOrEqual(before.oldestStart + 7_199_000);
    expect(Object.values((await s.record('i-1')).labels)).toMatchObject([{ values: { scene: 'forest' } }]);
    expect(client.err).toEqual([
      "A report was ignored: The report's progress must be a number from 0 to 1, but has 50.",
    ]);

    agent.child.kill('SIGKILL');
    await agent.closed;
    const next = await s.agent();
    await s.heartbeats(2);
    const about = (time) => expect.closeTo(time, -4);
    expect(await timings()).toMatchObject({ oldestStart: about(before.oldestStart), endsAt: about(before.endsAt) });

    next.child.kill('SIGKILL');
    await next.closed;
    client.child.stdin.write('\n');
    await client.printed(/released/);
    await s.agent();
    await eventually(async () => (await s.holds()).length === 0);
    expect(client.child.exitCode).toBe(null);
  });

  test('hears a Spot deadline after a cordon, though its listener has raised', async (context) => {
    const s = await setUp(context, { market: 'spot' });
    await s.agent();
    const client = python(
      s,
      `
def listener(notice):
    print(notice.why, notice.deadline and round(notice.deadline.timestamp() * 1000))
    raise ValueError()
with hold(), on_drain(listener):
    print("held")
    input()`,
    );
    await client.printed(/held/);
    await s.cordon(600_000);
    await client.printed(/cordoned None/);
    s.instance.interruptionAt = Date.now() + 100_000;
    expect(await client.printed(/spot/)).toBe(`spot-interruption ${s.instance.interruptionAt - 30_000}`);
  });

  test('keeps its hold when a forked child leaves the block', async (context) => {
    const s = await setUp(context);
    await s.agent();
    const client = python(
      s,
      `
import os
with hold():
    if os.fork():
        os.wait()
        print("the child has gone")
        input()`,
    );
    await client.printed(/gone/);
    expect(await s.holds()).toHaveLength(1);
  });

  test('keeps a hold alive that the agent cannot see, as from a container', async (context) => {
    const s = await setUp(context);
    await s.agent();
    const client = python(
      s,
      `
from idlefence import _holds
_holds._pid_namespace = lambda: "pid:[1]"
_holds.REMIND_SECONDS = 0.05
with hold():
    print("held")
    input()`,
    );
    await client.printed(/held/);
    const [{ silentAt }] = await s.holds();
    await eventually(async () => (await s.holds())[0].silentAt > silentAt);
    client.child.stdin.write('\n');
    expect([await client.closed, await s.holds()]).toEqual([0, []]);
  });
});
