import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readdirSync, readFileSync } from 'node:fs';
import { expect, onTestFinished, test, vi } from 'vitest';
import { nameOf, nextScan } from '../../../lib/host/process/proc.ts';
import { thisHost } from '../../../lib/host/proof/this-host.ts';
import { alive, eventually } from '../../support/processes.ts';
import { holdOf } from '../../support/records.ts';

vi.mock('node:fs', { spy: true });

const host = thisHost(new Set(), false);
// These tests scan the real machine. With `needsCleanup`, containers that happen to run on it are left out of the proof.
const holdHere = (overrides) => holdOf({ ...host.describe(), needsCleanup: true, ...overrides });
const examine = (overrides, by = host) => by.examine('no-such-hold', holdHere(overrides));
const reused = { pid: process.pid, startTicks: 1 };

test('a hold is gone after a reboot, or when its pid belongs to a newer process', () => {
  expect([examine({}), examine(reused), examine({ boot: 'earlier' })]).toEqual(['running', 'ended', 'rebooted']);
});

test('nothing is proved about another pid namespace, or an unknown boot', () => {
  expect(examine({ ...reused, pidNamespace: 'pid:[1]' })).toBe('out-of-sight');
  expect(examine({ ...reused, boot: 'unknown' })).toBe('out-of-sight');
});

test('a process group runs for as long as any member does, and a zombie is not running', async () => {
  const leader = spawn('sh', ['-c', 'sleep 100 & echo $!; read line'], { detached: true, env: {} });
  const processGroups = [nameOf(leader.pid)];
  const member = Number(await once(leader.stdout, 'data'));
  leader.stdin.end();
  await once(leader, 'exit');
  expect(examine({ ...reused, processGroups })).toBe('left-running');
  process.kill(member);
  await eventually(() => examine({ ...reused, processGroups }) === 'ended');

  const parent = spawn('sh', ['-c', 'sleep 0.2 & echo $!; exec sleep 100']);
  onTestFinished(() => void parent.kill());
  const zombie = nameOf(Number(await once(parent.stdout, 'data')));
  await eventually(() => examine(zombie) === 'ended');
});

test("a worker that is not root proves nothing about another user's processes", () => {
  vi.spyOn(process, 'geteuid').mockReturnValueOnce(1000).mockReturnValueOnce(0);
  const [user, root] = [thisHost(new Set(), false), thisHost(new Set(), false)];
  const examineUser = (uid, by) => examine({ ...reused, uid }, by);
  const findings = [examineUser(1001, user), examineUser(1000, user), examineUser(1001, root)];
  expect(findings).toEqual(['out-of-sight', 'ended', 'ended']);
});

test("a short job's scan finds all that has started since, once each, and reads no older process", async () => {
  const idle = ['-e', 'console.log(); setInterval(() => {}, 1000)'];
  const [leader, daemon] = [spawn(process.execPath, idle), spawn(process.execPath, idle, { detached: true })];
  onTestFinished(() => void [leader.kill(), daemon.kill()]);
  await Promise.all([once(leader.stdout, 'data'), once(daemon.stdout, 'data')]);
  const pidsOf = async (scan) => (await scan).map(({ pid }) => pid);
  const threads = readdirSync(`/proc/${daemon.pid}/task`).map(Number);

  const recent = await pidsOf(nextScan({ recentPid: leader.pid }));
  expect(recent).toContain(leader.pid);
  expect(recent.filter((pid) => threads.includes(pid))).toEqual([daemon.pid]);
  // Unless the pids have started again from the lowest, or a thousand more have been given out, in this moment.
  const given = Number(readFileSync('/proc/sys/kernel/ns_last_pid', 'utf8')) - leader.pid;
  if (given >= 0 && given <= 1000) expect(recent).not.toContain(process.pid);

  const [shared] = await Promise.all([pidsOf(nextScan({ recentPid: daemon.pid })), nextScan()]);
  expect(shared).toContain(process.pid);
  const beforeTheCircleClosed = 2 ** 22 + 1;
  expect(await pidsOf(nextScan({ recentPid: beforeTheCircleClosed }))).toContain(process.pid);
});

test("a process is within its parent's hold, unless all the work under that began later", () => {
  const within = (pid, outlook) =>
    host.isParentHold('h', holdOf({ ...host.describe(), ...nameOf(pid), outlook }), Date.now());
  const [earlier, later] = [[0], [Date.now()]].map((starts) => ({ jobs: 1, starts, lengthsMs: [] }));
  expect([undefined, earlier, later].map((outlook) => within(process.ppid, outlook))).toEqual([true, true, false]);
  expect(within(process.pid, earlier)).toBe(false);
});

test.each([
  ['EMFILE', readdirSync],
  ['EMFILE', readFileSync],
  ['ENOMEM', readFileSync],
  ['EIO', readFileSync],
])('failing to look, with %s, proves nothing', async (code, read) => {
  const dead = { pid: 2 ** 22 + 1, startTicks: 1 };
  read.mockImplementation(() => {
    throw Object.assign(new Error(code), { code });
  });
  onTestFinished(() => void read.mockReset());
  expect(examine(dead)).toBe('out-of-sight');
  read.mockReset();
  expect(examine(dead)).toBe('ended');
});

test('the holds of a full record are checked with as few listings of /proc as one hold is', () => {
  readdirSync.mockClear();
  expect(examine(reused)).toBe('ended');
  const listings = readdirSync.mock.calls.length;
  const findings = Array.from({ length: 490 }, (_, index) => examine({ pid: 2 ** 22 + 1 + index }));
  expect([new Set(findings), listings > 0, readdirSync.mock.calls.length]).toEqual([
    new Set(['ended']),
    true,
    listings,
  ]);
});

test('an owner that dies between two checks of the same look is not proved gone by it', async () => {
  const owner = spawn('sleep', ['100']);
  const name = nameOf(owner.pid);
  expect(examine(reused)).toBe('ended');
  owner.kill('SIGKILL');
  while (alive(owner.pid));
  expect(examine(name)).toBe('left-running');
  await once(owner, 'exit');
  expect(examine(name)).toBe('ended');
});

test('a process that forks and ends in mid-scan does not hide its child', () => {
  const child = spawn('sleep', ['100'], { env: { MARK: 'idlefence-no-such-hold-0', PATH: process.env.PATH } });
  onTestFinished(() => void child.kill());
  readdirSync.mockReturnValueOnce([String(2 ** 22 + 1)]);
  expect(examine(reused)).toBe('left-running');
});
