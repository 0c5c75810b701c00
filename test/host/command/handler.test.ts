import { mkdirSync, readFileSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { afterEach, expect, onTestFinished, test, vi } from 'vitest';
import { systemRuntime } from '../../../lib/aws/runtime.ts';
import { commandHandler } from '../../../lib/host/command/handler.ts';
import { JobFiles } from '../../../lib/host/command/job-files.ts';
import { JobPipes } from '../../../lib/host/output/job-pipes.ts';
import { standardStreams } from '../../../lib/host/output/standard-streams.ts';
import { JobNotices } from '../../../lib/worker/job-notices.ts';
import { ProgramMissing } from '../../../lib/worker/queue/job.ts';
import { scratchFolder } from '../../support/processes.ts';
import { world } from '../../support/world.ts';

vi.mock('node:fs', { spy: true });
afterEach(() => {
  vi.unstubAllEnvs();
  vi.resetAllMocks();
});

const failWith = (code) => () => {
  throw Object.assign(new Error(code), { code });
};

function start(words, { notice, ...parts } = {}) {
  const stop = new AbortController();
  const pipes = new JobPipes(standardStreams(systemRuntime.clock), systemRuntime.clock);
  onTestFinished(() => pipes.close(stop.abort()));
  const events = [];
  const handle = commandHandler(words, {
    ...systemRuntime,
    ...{ runPrefix: 'idlefence-test', stopGraceMs: 1000, processGroups: new Set(), pipes, ...parts },
    keeper: { writeNow() {} },
    leftContainers: { add() {} },
    log: ({ event }) => events.push(event),
  });
  const notices = new JobNotices();
  notices.post(notice);
  const handOver = vi.fn();
  const job = { id: 'j', body: 'body', attempt: 1, sentAt: 0, attributes: {} };
  return { events, handOver, done: handle(job, { ...notices.context, signal: stop.signal, handOver }) };
}

test('a command gets its drain signal although the notice file cannot be written', async () => {
  writeFileSync.mockImplementation(failWith('ENOSPC'));
  const { done, events, handOver } = start(['sleep', '600'], {
    drainSignal: 'SIGUSR2',
    notice: { why: 'terminating' },
  });
  await expect(done).rejects.toThrow('SIGUSR2');
  expect([handOver.mock.calls.length, events]).toEqual([1, ['notice-unwritten']]);
});

test('a command runs, and gets its body, although the temporary folder is missing', async () => {
  const folder = scratchFolder();
  vi.stubEnv('TMPDIR', join(folder, 'missing'));
  await start(['sh', '-c', 'cat >"$0/read"', folder]).done;
  expect(readFileSync(join(folder, 'read'), 'utf8')).toBe('body');
});

test('a command whose leftovers cannot be read keeps its slot, and is not started again', async () => {
  const folder = scratchFolder();
  readFileSync.mockImplementation(failWith('EMFILE'));
  const { done, events } = start(['sh', '-c', 'echo ran >>"$0/runs"', folder]);
  const settled = vi.fn();
  done.then(settled, settled);
  await expect.poll(() => events).toEqual(['processes-unreadable']);
  expect(settled).not.toHaveBeenCalled();
  readFileSync.mockReset();
  await done;
  expect(readFileSync(join(folder, 'runs'), 'utf8')).toBe('ran\n');
});

test.each([
  ['no-such-program', true],
  ['/dev/null', true],
  ['exit 1', false],
])('the failure of `%s` says whether a program is missing', async (script, missing) => {
  const error = await start(['sh', '-c', `{ ${script}; } 2>/dev/null`]).done.catch((thrown) => thrown);
  expect([error instanceof Error, error instanceof ProgramMissing]).toEqual([true, missing]);
});

async function jobFiles() {
  const w = world();
  const heard = [];
  const files = await JobFiles.create(w.clock, { onReport: (given) => heard.push(given), onUnwritten() {} });
  onTestFinished(() => files.close());
  return { w, files, heard, notice: () => JSON.parse(readFileSync(files.noticePath, 'utf8')) };
}

test('a notice that met a full disk is written once there is room, and so is the next', async () => {
  const { w, files, notice } = await jobFiles();
  writeFileSync.mockImplementationOnce((path) => failWith('ENOSPC')(writeFileSync(path, '')));
  files.notify({ why: 'cordoned' });
  expect(notice).toThrow('ENOENT');
  await w.advance(2000);
  expect(notice()).toEqual({ why: 'cordoned' });
  files.notify({ why: 'terminating' });
  expect(notice()).toEqual({ why: 'terminating' });
});

test("no other user can write a job's report, even after the job has emptied the temporary folder", async () => {
  const { w, files, heard, notice } = await jobFiles();
  const folder = dirname(files.reportPath);
  expect(statSync(folder).mode & 0o777).toBe(0o711);
  rmSync(folder, { recursive: true });
  files.notify({ why: 'cordoned' });
  expect([notice(), statSync(folder).mode & 0o777]).toEqual([{ why: 'cordoned' }, 0o711]);

  rmSync(folder, { recursive: true });
  mkdirSync(folder);
  writeFileSync(files.reportPath, '{"labels":{"planted":"yes"}}');
  vi.spyOn(process, 'geteuid').mockReturnValue(statSync(folder).uid + 1);
  await w.advance(2000);
  expect(heard).toEqual([expect.stringMatching("no longer this user's folder")]);
});
