import { readdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { finished, idlefence, usersOwnSettings } from '../support/cli.ts';
import { alive, eventually, ROOT, scratchFolder } from '../support/processes.ts';

async function start(words, cwd, whenDone) {
  const user = await usersOwnSettings(whenDone);
  const local = idlefence(['local', '--json', ...words], { cwd, whenDone, env: user.env });
  const { instances } = JSON.parse(await local.printed(/^{/));
  return {
    ...local,
    user,
    ids: instances.map(({ id }) => id),
    shown: (pattern) => eventually(() => pattern.exec(local.err.join('\n'))),
    steer: (...control) => finished(['local', ...control], { cwd, whenDone, env: user.env }),
  };
}

test.concurrent('a job checkpoints on a Spot notice and goes on elsewhere, and Ctrl-C leaves nothing', async ({
  onTestFinished,
}) => {
  const cwd = scratchFolder(onTestFinished);
  const job = join(ROOT, 'examples/checkpoint-job/job.sh');
  const local = await start(['--drain-signal', 'SIGUSR1', '--', job], cwd, onTestFinished);
  const { messageIds } = JSON.parse((await local.steer('send', 'harbour 9000', '--json')).out);
  const [, first] = await local.shown(/(i-\w+) \| harbour: starting at frame 0/);
  const named = async () => (await finished(['status'], { cwd, whenDone: onTestFinished })).out.includes(messageIds[0]);
  await eventually(named);

  expect(await local.steer('spot', first)).toMatchObject({ status: 0 });
  const [, frame] = await local.shown(/saved frame (\d+), because of {"why":"spot-interruption"/);
  await local.shown(new RegExp(`${local.ids.find((id) => id !== first)} \\| harbour: starting at frame ${frame} `));

  local.child.kill('SIGINT');
  expect(await local.closed).toBe(0);
  await eventually(() => local.family().length === 0);
  expect([readdirSync(cwd), local.user.requests]).toEqual([['harbour.checkpoint'], []]);
});

test.concurrent('a program of its own hears of a termination, and a reclaimed instance loses every process', async ({
  onTestFinished,
}) => {
  const cwd = scratchFolder(onTestFinished);
  const program = `
    import { spawn } from 'node:child_process';
    import { once } from 'node:events';
    import { runWorker } from ${JSON.stringify(join(ROOT, 'dist/worker.mjs'))};
    await runWorker({ async handle({ body }, { draining, handOver }) {
      const helper = spawn('sleep', ['9000'], { detached: true, stdio: 'ignore' });
      console.log('\\x1b[2J' + body, helper.pid);
      await once(draining, 'abort');
      console.log('handing over');
      helper.kill();
      handOver();
    } });`;
  writeFileSync(join(cwd, 'worker.mjs'), program);
  const local = await start(
    ['--worker', '--instances', '1', '--', process.execPath, 'worker.mjs'],
    cwd,
    onTestFinished,
  );
  const [first] = local.ids;
  expect(await local.steer('send', 'job\u202e')).toMatchObject({ status: 0 });
  await local.shown(new RegExp(`${first} \\| job\\\\u202e \\d+`));
  await local.steer('terminate', first);
  await local.shown(new RegExp(`${first} \\| handing over`));

  const [, second, pid] = await local.shown(new RegExp(`(?!${first})(i-\\w+) \\| job\\S+ (\\d+)`));
  expect(JSON.parse((await local.steer('new-version', '--json')).out).version).toBe(2);
  await local.steer('spot', second, '--in', '1s');
  await eventually(() => !alive(pid));
  await local.shown(/InService on version 2/);

  for (const [control, cause] of [
    [['capacity', '25'], 'maximum of 24'],
    [['spot', second], 'is not running in the local fleet'],
  ]) {
    expect(await local.steer(...control)).toMatchObject({ status: 2, err: expect.stringContaining(cause) });
  }
});

test.concurrent.for([
  [['--', './missing.sh'], 'was not found'],
  [['--worker', '--instances', '1', '--', 'true'], 'needs no --worker'],
  [['--concurrency', '2'], '--concurrency has no use without a command'],
  [['--drain-signal', 'SIGKILL', '--', 'true'], '--drain-signal'],
  [['send', 'job'], 'No local fleet is running'],
])('local %j says what is wrong', async ([words, cause], { onTestFinished }) => {
  const cwd = scratchFolder(onTestFinished);
  const result = await finished(['local', ...words], { cwd, whenDone: onTestFinished });
  expect(result).toMatchObject({ status: 2, err: expect.stringContaining(cause) });
  expect(readdirSync(cwd)).toEqual([]);
});
