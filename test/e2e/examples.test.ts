import { describe, expect, test } from 'vitest';
import { isHeld, mergedLabels } from '../../lib/fence/record.ts';
import { useCloud } from '../support/cloud.ts';
import { CLI, eventually, startLambda, startNode, untilSound } from '../support/processes.ts';
import { eventOf } from '../support/records.ts';

const scene = useCloud();

describe.concurrent('the render farm', () => {
  test("passes its own unit tests, on the package's built exports", async ({ onTestFinished }) => {
    const run = startNode(
      ['--test', '--test-reporter=tap', 'examples/render-farm/farm.test.ts'],
      process.env,
      onTestFinished,
    );
    expect([await run.closed, run.out]).toEqual([0, expect.arrayContaining(['# pass 3', '# fail 0'])]);
  });

  test('drains a saturated worker through real processes, and then returns it', async ({
    onTestFinished: whenDone,
  }) => {
    const s = await scene({ whenDone });
    const { env } = await s.instance('i-1');
    for (let job = 0; job < 40; job++) await s.send('{"scene":"harbour","frames":100}');
    startNode(['examples/render-farm/worker.ts'], { ...env, IDLEFENCE_HEARTBEAT: '200ms' }, whenDone);
    await eventually(async () => Object.values((await s.record('i-1'))?.holds ?? {})[0]?.outlook.endsAt);

    const invoke = startLambda(s.environment(), whenDone, './examples/render-farm/policy.ts');
    const event = eventOf([{ id: 'i-1' }], 1);
    const { answer, metrics } = await untilSound(invoke, event);
    expect([answer.InstanceIDs, metrics.InstancesCordoned]).toEqual([[], 1]);
    await eventually(async () => !isHeld(await s.record('i-1')));
    expect((await untilSound(invoke, event)).answer.InstanceIDs).toEqual(['i-1']);
    expect([mergedLabels(await s.record('i-1')).scene, (await s.messages()).visible > 0]).toEqual(['harbour', true]);
  });
});

test("a command's report file and labels reach rules that were chosen with no code", async () => {
  const s = await scene();
  const { env } = await s.instance('i-1');
  await s.send('job');
  const script = `echo '{"labels":{"cache":"warm"}}' > "$IDLEFENCE_REPORT_FILE"`;
  const worker = startNode([CLI, 'run', '--labels', 'pool=gpu', '--', 'sh', '-c', script], env);
  await worker.logged('job-done');
  await eventually(async () => !isHeld(await s.record('i-1')));
  expect({ ...mergedLabels(await s.record('i-1')) }).toEqual({ pool: 'gpu', cache: 'warm' });

  const event = eventOf([{ id: 'i-1' }], 1);
  const withPolicy = (IDLEFENCE_POLICY) => startLambda({ ...s.environment(), IDLEFENCE_POLICY });
  const { log } = await untilSound(withPolicy('{"keep":[["labelled","cache"]]}'), event);
  expect(log.kept).toEqual({ 'labelled:cache': { count: 1, instances: ['i-1'] } });
  expect(await withPolicy('{"keep":1}')(event)).toMatchObject({
    answer: { InstanceIDs: [] },
    log: { fault: { reason: 'bad-setting' } },
  });
});
