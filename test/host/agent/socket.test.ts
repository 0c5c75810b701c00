import { chmodSync, existsSync, mkdirSync, statSync } from 'node:fs';
import { connect, Socket } from 'node:net';
import { join } from 'node:path';
import { expect, onTestFinished, test, vi } from 'vitest';
import { listenPrivately } from '../../../lib/host/agent/socket.ts';
import { scratchFolder } from '../../support/processes.ts';

// Root is never refused a connection, and these tests must pass for root too.
vi.mock('node:net', async (original) => {
  const net = await original();
  return { ...net, connect: vi.fn(net.connect) };
});

const GROUP = String(process.getgid());
const modeOf = (path) => statSync(path).mode & 0o777;

async function listen(path, group) {
  const logs = [];
  const server = await listenPrivately(
    path,
    group,
    () => {},
    (entry) => logs.push(entry),
  );
  onTestFinished(() => void server.close());
  return logs;
}

test('under umask 077 the group can enter every folder that the agent creates, and no other is changed', async () => {
  const top = scratchFolder();
  const before = process.umask(0o077);
  onTestFinished(() => void process.umask(before));
  await listen(join(top, 'a/b/agent.sock'), GROUP);
  expect(['', 'a', 'a/b', 'a/b/agent.sock'].map((name) => modeOf(join(top, name)))).toEqual([
    0o700, 0o755, 0o755, 0o660,
  ]);
  expect(process.umask(0o077)).toBe(0o077);
});

test.each([
  ['700', GROUP, true],
  ['701', GROUP, true],
  ['710', GROUP, false],
  ['700', undefined, false],
])('an existing folder of mode %s, with the group %s, is named in a warning: %s', async (mode, group, named) => {
  const folder = join(scratchFolder(), 'existing');
  mkdirSync(folder);
  chmodSync(folder, mode);
  const logs = await listen(join(folder, 'new/agent.sock'), group);
  expect(logs.some(({ event, message }) => event === 'socket-out-of-reach' && /\/existing(,| or)/.test(message))).toBe(
    named,
  );
});

test('only a connection that is accepted means another agent', async () => {
  const path = join(scratchFolder(), 'agent.sock');
  await listen(path);
  await expect(listen(path)).rejects.toThrow('another agent is listening');
  vi.mocked(connect).mockImplementationOnce(() =>
    new Socket().destroy(Object.assign(new Error('connect EACCES'), { code: 'EACCES' })),
  );
  await expect(listen(path)).rejects.toThrow(/this user may not connect to.*EACCES/);
  expect(existsSync(path)).toBe(true);
});
