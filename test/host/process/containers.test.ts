// The machine's processes and its engine's answers are made up here, since a real container would show in other tests.
import { randomBytes } from 'node:crypto';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeEach, expect, test, vi } from 'vitest';
import { HOUR } from '../../../lib/core/timing.ts';
import { LeftContainers } from '../../../lib/host/command/left-containers.ts';
import { containersIn, describeContainers, SuspectContainers } from '../../../lib/host/process/containers.ts';
import { isRunning, readProc, readStatus, scan } from '../../../lib/host/process/proc.ts';
import { Leftovers } from '../../../lib/host/proof/leftovers.ts';
import { leftoverCheck } from '../../../lib/host/proof/protection-mode.ts';
import { JobStats } from '../../../lib/worker/job-stats.ts';
import { scratchFolder } from '../../support/processes.ts';
import { holdOf } from '../../support/records.ts';
import { world } from '../../support/world.ts';

vi.mock('../../../lib/host/process/proc.ts', { spy: true });

const [OURS, ANOTHER] = ['a', 'b'].map((digit) => digit.repeat(20));
const RUN = `idlefence-${OURS}-1`;
const CRASHED = holdOf({ pid: 7, startTicks: 100, processGroups: [], needsCleanup: false });
let processes;
let engine;

beforeEach(() => {
  processes = [];
  engine = scratchFolder();
  writeFileSync(join(engine, 'docker'), '#!/bin/sh\nread -r answer <"$PATH/$4" && echo "$answer"', { mode: 0o755 });
  vi.stubEnv('PATH', engine);
  scan.mockImplementation(() => processes);
  readStatus.mockReturnValue(undefined);
  isRunning.mockImplementation(({ pid }) => processes.some((status) => status.pid === pid));
  readProc.mockImplementation((path) => processes.find(({ pid }) => path === `${pid}/cmdline`)?.commandLine);
});

/** With no `answer`, the engine refuses this user. Returns the way to end the container. */
function startContainer(answer, startTicks = 200) {
  const id = randomBytes(32).toString('hex');
  if (answer) writeFileSync(join(engine, id), `${answer}\n`);
  const pid = 1000 + processes.length;
  const shim = { pid, name: 'containerd-shim', parent: 1, group: pid, startTicks, commandLine: `shim\0-id\0${id}\0` };
  processes = [...processes, shim, { pid: pid + 1, name: 'render', parent: pid, group: pid + 1, startTicks }];
  return () => {
    processes = processes.filter((status) => status.pid !== pid + 1);
  };
}

async function stays(leftovers, hold = CRASHED) {
  await describeContainers(containersIn(processes));
  return leftovers.exist(OURS, hold);
}

test.each([
  ['that is named after its run', `no /${RUN}`, true],
  ['that is named after its run, and restarts', `always /${RUN}`, true],
  ['with any other name', 'no /eager_turing', true],
  ['that it cannot ask about', undefined, true],
  ["that is named after another worker's run", `no /idlefence-${ANOTHER}-1`, false],
  ['that is a service of the machine', 'unless-stopped /monitoring', false],
])("a crashed worker's hold and a container %s", async (_, answer, expected) => {
  const leftovers = new Leftovers();
  const end = startContainer(answer);
  expect(await stays(leftovers)).toBe(expected);
  end();
  expect(await stays(leftovers)).toBe(false);
});

test('a crashed worker’s hold does not stay for a container from before the worker or after its work, or one that a clean-up will end', async () => {
  const leftovers = new Leftovers();
  startContainer('no /older', 99);
  expect(await stays(leftovers)).toBe(false);
  startContainer('no /later');
  expect(await stays(leftovers)).toBe(false);
  expect([await stays(new Leftovers()), await stays(new Leftovers(), { ...CRASHED, needsCleanup: true })]).toEqual([
    true,
    false,
  ]);
});

test.each([
  ['does not keep the hold', undefined, '', false],
  ["keeps it if it is named after the hold's run", `no /${RUN}`, '', true],
  ["keeps it if it was given the run's id", undefined, RUN, true],
])('after a crash, the container that the next worker is in %s', async (_, answer, runId, expected) => {
  vi.stubEnv('IDLEFENCE_RUN_ID', runId);
  startContainer(answer);
  processes.push({ pid: process.pid, name: 'node', parent: processes.at(-1).pid, group: process.pid, startTicks: 201 });
  expect(await stays(new Leftovers())).toBe(expected);
});

test.each([
  ['a successful job', 'no /eager_turing', true, 1],
  ['a failed job, where the engine cannot be asked,', undefined, false, 1],
  ['a successful job, where the engine cannot be asked,', undefined, true, 0],
])('a container that started during %s pins the hold as it should', async (_, answer, succeeded, expected) => {
  const w = world();
  let pins = 0;
  function pin() {
    pins += 1;
    return () => (pins -= 1);
  }
  const end = startContainer(answer);
  await new LeftContainers({ keeper: { pin } }, { ...w, log() {} }).add(containersIn(processes), RUN, succeeded);
  await w.advance(5000);
  expect(pins).toBe(expected);
  end();
  await w.advance(1000);
  expect(pins).toBe(0);
});

test('a container that stays for an hour counts as a running job, whose age can raise an alarm', async () => {
  const w = world();
  const stats = new JobStats(w, { heartbeatMs: 20_000 });
  const end = startContainer('no /eager_turing');
  await new LeftContainers({ keeper: { pin: () => () => {} }, stats }, { ...w, log() {} }).add(
    containersIn(processes),
    RUN,
    true,
  );
  await w.advance(HOUR - 1000);
  expect(stats.timings.jobs).toBe(0);
  await w.advance(1000);
  expect(stats.timings).toMatchObject({ jobs: 1, oldestStart: w.clock.now() });
  end();
  await w.advance(1000);
  expect(stats.timings.jobs).toBe(0);
});

test("with no table, a worker stays protected for an earlier worker's container", async () => {
  const check = leftoverCheck('idlefence-protection');
  startContainer('no /unrelated');
  const end = startContainer('no /idlefence-protection-1');
  await expect(check()).rejects.toThrow('container idlefence-protection-1');
  end();
  await check();
});

test('a later container is a suspect again once the work turns out to have a process left', () => {
  const [first, later] = [{ pid: 1 }, { pid: 2 }];
  const suspects = new SuspectContainers();
  expect(suspects.among([first], false)).toEqual([first]);
  expect(suspects.among([first, later], false)).toEqual([first]);
  expect(suspects.among([first, later], true)).toEqual([first, later]);
  expect(suspects.among([first, later], false)).toEqual([first, later]);
});
